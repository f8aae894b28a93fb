# A standard test function in 5 variables, with noise of 5% of its standard deviation.
function: friedman
noise: {gaussian: 0.24}
budget: 3000
