"""`cb.ops.runs`. One pass keeps each item that differs from the one before it, and its index."""
