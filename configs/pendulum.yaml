# Find a feedback controller that swings a pendulum up. In this file's folder, run:
#   ttfit control pendulum.yaml
# Then open results/pendulum/control/report.html. To apply the policy, use
# ttfit.Policy.load("results/pendulum/control") in Python.

# Both functions take states (m, n) and controls (m, k), in the order of the lists below.
step: pendulum.py:step  # returns the next states (m, n); with the key `dt`, their time derivatives instead
cost: pendulum.py:cost  # returns the cost of each step (m,)

# The region in which the controller must work.
states:
  - {name: angle, range: [-3.141592653589793, 3.141592653589793], periodic: true}
  - {name: velocity, range: [-4, 4]}

# The limits of each control. For a choice among a few settings, write values: [-1, 0, 1].
controls:
  - {name: torque, range: [-0.5, 0.5]}

discount: 0.98  # each step's cost counts this much of the one before
target: [0, 0]  # the state that runs must reach; leave it out if there is none
expect: {value_error: 0.06}  # exit with status 3 if the value function is further than 6% from simulated costs
