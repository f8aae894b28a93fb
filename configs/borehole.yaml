# A standard test function in 8 variables, with noise of 5% of its standard deviation.
function: borehole
noise: {gaussian: 2.3}
budget: 3000
