"""Whether the noise is constant, or grows with the value."""

import numpy as np

from ttfit.tensor.linalg import Array
from ttfit.tensor.threads import parallel_map

# Twice the log-likelihood that growing noise must gain over constant noise.
GROWTH_EVIDENCE = 25.0
# With this many degrees of freedom per value, residuals are mostly errors of the model rather than noise.
# Such errors also grow with the value, and giving them less weight would flatten every peak.
FLEXIBLE = 0.08


def noise_growth(fitted: Array, residuals: Array, flexibility: float) -> float:
    """The g for which the noise's variance is most likely in proportion to 1 + g × value².

    `flexibility` is the model's degrees of freedom per value.
    """
    if flexibility >= FLEXIBLE:
        return 0.0

    def deviance(growth: float) -> float:
        shape = noise_shape(fitted, growth)
        return float(np.log(shape).sum() + len(shape) * np.log(np.mean(residuals**2 / shape) + 1e-300))

    growths = np.logspace(-1, 4, 11) / (float(np.mean(fitted**2)) + 1e-300)
    deviances = parallel_map(deviance, growths, len(fitted) > 20_000)
    return float(growths[np.argmin(deviances)]) if min(deviances) + GROWTH_EVIDENCE < deviance(0.0) else 0.0


def noise_shape(fitted: Array, growth: float) -> Array:
    return 1 + growth * fitted**2
