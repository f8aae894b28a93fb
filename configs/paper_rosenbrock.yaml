# Section IV-A of Tichavský and Straka, "Tensor Train Approximation of Multivariate Functions": Rosenbrock's
# function on 41^20 nodes, rounded to integers. To redraw their Fig. 4, run in this file's folder:
#   ttfit als paper_rosenbrock.yaml
#   ttfit als paper_quadratic.yaml
#   ttfit plot results/paper_rosenbrock results/paper_quadratic --x fibers --out figure4.png

function: rosenbrock
grid: {dimensions: 20, range: [-2, 2], points: 41}
noise: {round: 1}
ranks: 3
# The number of random fibers for each variable, stage by stage, and the ALS sweeps in each stage.
fibers: [50, 100, 150, 200, 250, 300, 350, 400, 450, 500]
sweeps: 20
seed: 0
# The paper's error is 0.05. Above this bound, the command exits with status 3.
expect: {true_error: 0.075}
