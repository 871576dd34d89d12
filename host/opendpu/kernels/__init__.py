"""Users' C kernels for the cluster: building, reading, binding and running them."""
