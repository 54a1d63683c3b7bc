"""Knobs, block shapes, and the lookup that gives them values."""
