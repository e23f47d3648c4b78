"""The model language: stages, wiring by name, parameters and their validation."""
