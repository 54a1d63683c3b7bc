"""`cb.ops.topk`. For a small k only a few of a row's items need to be put in order."""
