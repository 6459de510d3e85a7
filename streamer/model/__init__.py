"""Bayesian linear regression for many keys: arrays in, arrays out.

Nothing here imports the rest of the project, and this file imports nothing at all, so that reading a
configuration does not pay for NumPy or Numba.
"""
