"""A workload's valid configurations: listed from its wrappers, or read from a recording."""
