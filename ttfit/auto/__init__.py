"""The fit that chooses its own points, bases, ranks, order and noise model."""
