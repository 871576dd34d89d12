"""Kernels on the cluster: each test runs on `model` and on the RTL, unless it says otherwise."""
