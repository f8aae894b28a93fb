"""Measurements against peers and targets. `make bench` runs them; docs/benchmarks.md holds the results."""
