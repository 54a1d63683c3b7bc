"""Ranks a space for a GPU that is not here, from CUB's own tuning and from measurements on other GPUs."""
