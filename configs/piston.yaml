# A standard test function in 7 variables, with noise of 5% of its standard deviation.
function: piston
noise: {gaussian: 0.007}
budget: 3000
