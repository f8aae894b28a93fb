function: {python: "simulator.py:f", vectorized: false}
grid:
  - {name: x, range: [0, 1], points: 3}
  - {name: alloy, values: [steel, brass]}
