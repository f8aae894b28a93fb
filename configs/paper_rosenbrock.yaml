# Section IV-A of the paper: Rosenbrock's function on 41^20 nodes, rounded to integers.
function: rosenbrock
grid: {dimensions: 20, range: [-2, 2], points: 41}
noise: {round: 1}
ranks: 3
fibers: [50, 100, 150, 200, 250, 300, 350, 400, 450, 500]
sweeps: 20
seed: 0
expect: {true_error: 0.075}
