"""Forward in time: distributions, simulation and statistics."""
