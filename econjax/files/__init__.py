"""Data readers, and saving and loading results."""
