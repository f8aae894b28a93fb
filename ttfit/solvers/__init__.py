"""Cross, alternating least squares and Gauss-Newton, and the results that they return."""
