"""The command line: configs, experiments, result files, plots and the report."""
