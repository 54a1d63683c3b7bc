"""`cb.ops.reduce`. Each tile is folded to one item, and so are those, until a row is one item."""
