"""The device code that several operations share, and how it divides the work."""
