"""Reads a built kernel for what is likely to make it slow. Each file here looks for one kind of finding."""
