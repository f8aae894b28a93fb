# A standard test function in 12 variables, with noise of 5% of its standard deviation.
function: oscillatory
noise: {gaussian: 0.035}
budget: 3000
