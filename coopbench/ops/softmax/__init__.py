"""`cb.ops.softmax`. A row that fits the registers of a block or a cluster is read once, and a longer one twice."""
