# A config that runs as it is. Edit it to model your own function.
#   ttfit fit ttfit.yaml

# What to model. Replace this built-in with one of:
#   function: {python: "simulate.py:energy"}                     # takes points (m, d), returns (m,)
#   function: {python: "simulate.py:energy", vectorized: false}  # called as energy(a=..., b=..., c=...)
#   function: {command: "./simulate --a {a} --b {b} {c}", timeout: 600}   # prints the result last
#   function: {table: runs.csv, target: y}                       # measurements; then delete grid
# Paths are relative to this file.
function: ishigami

# One line for each variable. Other kinds:
#   - {name: k, range: [1e3, 5e5], scale: log}
#   - {name: n, range: [1, 9], points: 9}       # only these nodes are evaluated
#   - {name: layers, range: [2, 9], integer: true}
#   - {name: alloy, values: [steel, brass]}
#   - {name: load, distribution: {normal: {mean: 2, std: 0.1}}}
grid:
  - {name: a, range: [-3.14, 3.14]}
  - {name: b, range: [-3.14, 3.14]}
  - {name: c, range: [-3.14, 3.14]}

# The most evaluations to spend, retries included. Those of your own simulator are stored, so a
# larger budget later reuses them.
budget: 1000

# rtol: 1e-4                      # stop early at this relative error
# expect: {holdout_error: 0.01}   # exit with status 3 if the summary exceeds this, for CI
seed: 0
