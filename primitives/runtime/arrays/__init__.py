"""Each array library: how to read its arrays, make new ones, and keep their memory safe on another stream."""
