# Fit the posterior of an epidemic model's parameters, and draw samples from it. In this file's folder, run:
#   ttfit density epidemic.yaml
#   ttfit sample results/epidemic/density/density.npz --count 5

# The logarithm of the density, up to a constant: log likelihood plus log prior. It takes points (m, d), with
# the variables in the order of `grid`, and returns (m,).
function: {python: "epidemic.py:log_posterior"}

# One line for each parameter. The ranges must contain the posterior's mass; generous ones will do.
grid:
  - {name: infection, range: [0.4, 1.6]}
  - {name: recovery, range: [0.05, 0.6]}
  - {name: initial, range: [1e-4, 3e-2], scale: log}
  - {name: scatter, range: [0.03, 0.5]}

budget: 20000  # the most evaluations of the function
store: false   # remove this line for a slow simulator, so that its values are saved and reused
