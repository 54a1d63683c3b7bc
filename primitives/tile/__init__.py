"""The tile language. `reading/` turns a kernel's source into a `graph/`, and `lowering/` that into a Numba kernel.

`language` has the names that a kernel may call, and `interpreter` runs a kernel in NumPy, which defines its meaning.
"""
