"""`cb.bench` and `coopbench bench`: any callables side by side, or a workload beside other libraries."""
