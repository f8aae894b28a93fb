"""TT-cross: interpolating a function by a train, from a few of its fibers. Start at `controller.py`.

Terms used throughout:

- A fiber is the function along one axis, with all other variables fixed.
- An adaptive axis is a continuous one on which the cross chooses its own nodes, degree and knots.
- A pass is one sweep along the train. It chooses the pivots at each bond.
- A probe is a cheap test, inside a pass, of whether a random column or fiber is interpolated well.
- A check is a function value at a random point, which measures the error of a whole model.
- A hint is an entry of the tensor that the next pass must take into account.
"""
