"""The default model: a linear Gaussian state-space model, with competing hypotheses for faults.

docs/model.md gives it as equations, whose numbers the code cites.
"""
