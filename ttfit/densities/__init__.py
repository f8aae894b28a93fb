"""Probability densities as squares of trains. `fitting.py` finds one, and `square.py` draws from it."""
