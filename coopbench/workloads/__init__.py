"""The block workloads, whose winners are the wrappers' defaults."""
