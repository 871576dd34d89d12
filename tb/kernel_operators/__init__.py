"""C kernels as operators of networks."""
