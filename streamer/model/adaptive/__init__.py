"""The default model: it follows drift, survives wild references, and widens its interval with time.

docs/model.md gives the equations and the reason for each constant.
"""
