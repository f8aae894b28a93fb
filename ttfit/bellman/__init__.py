"""Optimal control: solving Bellman's equation for a value function and a policy. Start at `search.py`.

Terms used throughout:

- The plant is the controlled system together with its cost. The box is the product of the states' ranges.
- Offsets of states and controls are measured in half-widths of their ranges.
- A run is one trajectory. It is closed-loop if a policy chooses its controls, and otherwise open-loop.
- The costate is the gradient of the value function.
- Shapes: m rows, d states, c controls, q disturbances, T steps.
"""
