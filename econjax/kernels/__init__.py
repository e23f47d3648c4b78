"""Pallas kernels and their XLA twins: arrays in, arrays out."""
