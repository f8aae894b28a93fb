"""ttfit as a scikit-learn regressor."""

from typing import Any

import numpy as np

from ttfit.api.automatic import fit_data
from ttfit.model.domain import AxesLike

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("TTRegressor needs scikit-learn; install ttfit with its extra [sklearn]") from error


class TTRegressor(RegressorMixin, BaseEstimator):
    """`fit_data` as a scikit-learn regressor, for numeric features.

    Points beyond the range of the training data are clipped to it.

    Parameters
    ----------
    axes : list or dict, optional
        As for `fit_data`. By default they are inferred from the training data.
    random_state : int, RandomState or None, optional
        The seed of all random choices.

    Attributes
    ----------
    model_ : Model
        The fitted model.
    holdout_error_ : float
        Its cross-validated root mean square error.
    """

    def __init__(self, axes: AxesLike | None = None, random_state: Any = 0) -> None:
        self.axes = axes
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> "TTRegressor":
        """Fit values y (m,) at the rows of X (m, d), and return this regressor."""
        rows, values = validate_data(self, X, y, y_numeric=True, dtype=np.float64)
        names = getattr(self, "feature_names_in_", None)
        seed = int(check_random_state(self.random_state).randint(2**31))
        fit = fit_data(rows if names is None else dict(zip(names, rows.T)), values, axes=self.axes, seed=seed)
        self.model_, self.holdout_error_ = fit.model, fit.holdout_error
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The values (m,) at the rows of X (m, d); with `return_std`, also their standard errors (m,)."""
        check_is_fitted(self)
        rows = validate_data(self, X, reset=False, dtype=np.float64)
        values = self.model_(rows, outside="clip")
        return (values, self.model_.std(rows, outside="clip")) if return_std else values
