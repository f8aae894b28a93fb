# An external, stochastic program: the Monte Carlo price of a basket option in nine parameters.
function:
  command: "python3 basket.py {spot1} {spot2} {spot3} {vol1} {vol2} {vol3} {correlation} {rate} {years}"
  timeout: 60
grid:
  - {name: spot1, range: [80, 120]}
  - {name: spot2, range: [80, 120]}
  - {name: spot3, range: [80, 120]}
  - {name: vol1, range: [0.1, 0.5]}
  - {name: vol2, range: [0.1, 0.5]}
  - {name: vol3, range: [0.1, 0.5]}
  - {name: correlation, range: [0, 0.9]}
  - {name: rate, range: [0, 0.06]}
  - {name: years, range: [0.25, 2]}
budget: 2000
