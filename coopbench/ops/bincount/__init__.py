"""`cb.ops.bincount`. Each block counts in shared memory first: in a histogram, or if that is too large, a hash table."""
