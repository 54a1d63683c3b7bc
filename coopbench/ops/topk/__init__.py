"""`cb.ops.topk`. It selects each row's best items, and puts only those in order."""
