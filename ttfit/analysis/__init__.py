"""Error measures, moments, sensitivities and extremes of a model."""
