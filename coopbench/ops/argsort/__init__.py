"""`cb.ops.argsort`. It is the sort with indices, which here keeps no keys."""
