# Model a program that reads an input deck and has two outputs. In this file's folder, run:
#   ttfit fit cantilever.yaml
#   ttfit analyze results/cantilever/fit/model.npz
#   ttfit analyze results/cantilever/fit/model.npz --output stress --above 250

function:
  # Replace this with your own program. It runs without a shell, in a new folder for each evaluation.
  command: "python3 cantilever.py cantilever.inp"
  # The input files. In each, {name} is replaced by the value of the variable of that name.
  templates: [cantilever.inp]
  # Where to find each result.
  outputs:
    stress: {pattern: 'largest stress = (\S+)'}     # in what the program prints; (...) marks the number
    deflection: {file: result.csv, column: tip_mm}  # in a table that it writes; several rows give an array
  timeout: 60  # seconds for one evaluation

# One line for each variable. An uncertain one is written {name: ..., distribution: {normal: {mean: 2, std: 0.1}}}.
grid:
  - {name: length, range: [400, 800]}
  - {name: height, range: [20, 40]}
  - {name: load, range: [500, 2000]}
  - {name: material, values: [steel, aluminium]}

# The most runs of the program. They are stored, so a larger budget later reuses them.
# To run several at once, add --workers 4 to the command.
budget: 120
