"""A program's calls: recording them, loading them, tuning on them, and building their kernels ahead."""
