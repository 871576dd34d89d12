"""Benchmarks: networks that need no files, their bounds, and measurements of them on the RTL."""
