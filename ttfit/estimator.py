"""ttfit as a scikit-learn regressor."""

from typing import Any

import numpy as np

from ttfit.api import fit_data
from ttfit.model.domain import AxesLike

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("TTRegressor needs scikit-learn; install ttfit with its extra [sklearn]") from error


class TTRegressor(RegressorMixin, BaseEstimator):
    """`fit_data` for numeric features. Points beyond the training data's range are clipped to it.

    After fitting, `model_` is the `Model` and `holdout_error_` its held-out error.
    """

    def __init__(self, axes: AxesLike | None = None, random_state: Any = 0) -> None:
        self.axes = axes
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> "TTRegressor":
        rows, values = validate_data(self, X, y, y_numeric=True, dtype=np.float64)
        names = getattr(self, "feature_names_in_", None)
        seed = int(check_random_state(self.random_state).randint(2**31))
        fit = fit_data(rows if names is None else dict(zip(names, rows.T)), values, axes=self.axes, seed=seed)
        self.model_, self.holdout_error_ = fit.model, fit.holdout_error
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        check_is_fitted(self)
        rows = validate_data(self, X, reset=False, dtype=np.float64)
        values = self.model_(rows, outside="clip")
        return (values, self.model_.std(rows, outside="clip")) if return_std else values
