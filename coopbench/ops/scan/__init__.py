"""`cb.ops.scan`. A short row is one tile. A longer one takes one pass, each tile looking back at those before."""
