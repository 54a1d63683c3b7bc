"""What can be tuned: a kernel for each policy, its inputs, and its candidates."""
