"""Axes, bases, the callable model and its file."""
