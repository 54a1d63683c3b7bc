"""`cb.ops.kth`. It narrows a range of keys down until only the wanted one, or its equals, are left in it."""
