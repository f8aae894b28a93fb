# A standard test function in 6 variables, with noise of 5% of its standard deviation.
function: otl_circuit
noise: {gaussian: 0.057}
budget: 3000
