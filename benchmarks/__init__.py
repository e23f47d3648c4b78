"""Timings beside peer libraries, and the runner for reference results."""
