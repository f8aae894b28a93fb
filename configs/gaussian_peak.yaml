# A standard test function in 15 variables, with noise of 5% of its standard deviation.
function: gaussian_peak
noise: {gaussian: 0.003}
budget: 3000
