"""Notes a program's calls in the file that `COOPBENCH_RECORD` names. Without that variable, `hooks` is not imported."""
