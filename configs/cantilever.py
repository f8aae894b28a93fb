"""A stand-in for a simulator. It reads a deck, prints the stress, and writes the deflection to a file."""

import sys

YOUNGS_MODULUS = {"steel": 210e3, "aluminium": 70e3}  # MPa

with open(sys.argv[1]) as file:
    deck = dict(line.split() for line in file if line.strip() and not line.startswith("*"))
length, width, height, load = (float(deck[key]) for key in ("length", "width", "height", "load"))
inertia = width * height**3 / 12

print("largest stress =", load * length * height / (2 * inertia), "MPa")
with open("result.csv", "w") as file:
    file.write(f"tip_mm\n{load * length**3 / (3 * YOUNGS_MODULUS[deck['material']] * inertia)}\n")
