"""The solvers as Python functions."""
