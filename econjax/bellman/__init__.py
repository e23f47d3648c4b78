"""Backward in time: methods, horizons, solutions and their accuracy."""
