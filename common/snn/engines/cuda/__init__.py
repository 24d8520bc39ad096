"""The engine for CUDA: batch norm and neurons as Triton kernels, between torch's convolutions."""
