"""What this process builds for and with: the GPU, its architecture, and the CUDA toolkit."""
