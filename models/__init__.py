"""Example models, one to a file, written with public names only."""
