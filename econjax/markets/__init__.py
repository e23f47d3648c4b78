"""Equilibria, transitions and sequence-space Jacobians."""
