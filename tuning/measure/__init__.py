"""Judges configurations: checks and times them on a GPU, or estimates them without one."""
