"""`cb.ops.bincount`. Each block counts in shared memory first: in a histogram, or for many bins, a hash table."""
