"""`cb.ops.argmin`, which is `argmax` with the ranks reversed."""
