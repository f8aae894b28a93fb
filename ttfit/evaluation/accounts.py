"""Adding the counts of a run's evaluations, and what its failures imply, to the result."""

from dataclasses import replace

import numpy as np

from ttfit.evaluation.evaluator import Evaluator
from ttfit.model.outputs import Outputs
from ttfit.results import Fit


def with_counts(fit: Fit, evaluator: Evaluator) -> Fit:
    """The fit with the evaluator's counts. Categories that never gave a value are removed from its model."""
    model, stop, counts = fit.model, fit.stop, evaluator.counts
    if isinstance(model, Outputs):
        return replace(fit, new_evaluations=counts.new, failed_evaluations=counts.failed)
    for k, dead in evaluator.dead_categories().items():
        names = ", ".join(map(repr, np.array(model.axes[k].values)[dead].tolist()))
        stop += (
            f" Every evaluation with {model.axes.names[k]} = {names} failed, so the model leaves that out."
        )
        model = model.without(k, dead)
    if counts.failed and model is fit.model:
        stop += f" Failed evaluations: {counts.failed:,}."
        if model.support is None:
            stop += " Where they cluster, the model has no data and extrapolates."
        elif model.support.failure_odds is not None:
            stop += " They form a region, which predictions flag as outside."
    model = model.annotated(model.log_std, model.record | {"stop": stop})
    return replace(fit, model=model, stop=stop, new_evaluations=counts.new, failed_evaluations=counts.failed)
