def f(x, alloy):
    return x * {"steel": 1, "brass": -2}[alloy]
