"""The join's work on each reading, compiled by Numba. Times are in epoch milliseconds throughout."""
