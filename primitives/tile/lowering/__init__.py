"""Writes a Numba kernel over the wrappers, from the graph of a tile kernel and some knobs."""
