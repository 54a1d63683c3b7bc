"""`cb.ops.argmax`. It is a reduction of items that hold both a rank and a place."""
