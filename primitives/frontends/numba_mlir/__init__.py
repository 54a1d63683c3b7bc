"""The numba-cuda-mlir front end: the only code that touches the extension API and the private API of that compiler."""
