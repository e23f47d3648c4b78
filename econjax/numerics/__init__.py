"""Grids, processes, interpolation, fixed points and checked linear solves."""
