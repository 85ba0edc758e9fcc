"""The backend for `torch.compile`. `compiler` is its entry, and `..aten` has its rules."""
