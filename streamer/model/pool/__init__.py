"""What the keys of one kind of sensor learn from each other. docs/fleet.md gives the method.

A key's own posterior never holds the fleet's evidence, so no evidence is counted twice, and the pool can be
switched on and off over stored state:

    references -> sample.py -> fit.py -> Estimate -> blend.py -> predictions
"""
