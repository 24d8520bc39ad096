"""The code that computes a layer: in plain PyTorch, or with kernels for a CPU or for CUDA."""
