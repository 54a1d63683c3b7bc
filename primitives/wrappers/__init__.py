"""What all collectives are made of: a primitive, its operators, and the wrapper that a kernel calls."""
