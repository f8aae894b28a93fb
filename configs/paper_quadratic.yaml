# Section IV-B of the paper: x'Qx on 41^20 nodes, rounded to integers.
# paper_rosenbrock.yaml explains the keys and lists the commands.

function: {name: quadratic, seed: 0}
grid: {dimensions: 20, range: [-2, 2], points: 41}
noise: {round: 1}
ranks: [3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3]
fibers: [50, 100, 150, 200, 250, 300, 350, 400, 450, 500]
sweeps: 20
seed: 0
# The paper's error is 0.77, with another random Q.
expect: {true_error: 1.0}
