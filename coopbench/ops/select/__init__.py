"""`cb.ops.select`. One pass over the flags, each tile looking back at those before. Only flagged items are read."""
