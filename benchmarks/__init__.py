"""Speeds as ratios from one run: `python -m benchmarks`. docs/benchmarks.md has the method."""
