"""From a kernel's code to a cubin: C++ generation, the compiler and linker, the cache, and the identity of code."""
