"""How well each sensor is calibrated: the statistics of `evaluate`, and the HTML report."""
