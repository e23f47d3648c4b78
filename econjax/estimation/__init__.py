"""Moments, likelihoods and standard errors."""
