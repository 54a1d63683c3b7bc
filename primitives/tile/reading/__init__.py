"""Reads the syntax tree of a tile kernel, with the types and rules of NumPy, and builds its graph."""
