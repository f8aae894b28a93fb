# A standard test function in 10 variables, with noise of 5% of its standard deviation.
function: wing_weight
noise: {gaussian: 2.4}
budget: 3000
