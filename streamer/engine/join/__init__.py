"""The reference join: pairs a site's value for a period with each sensor's readings in it."""
