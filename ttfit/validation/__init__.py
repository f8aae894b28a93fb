"""Cross-validation, the learners' weights, and the errors and error bars that a fit reports."""
