"""`cb.ops.softmax`. A row that fits a block's registers is read once. A longer one is read twice."""
