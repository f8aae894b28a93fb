"""A fit's numbers in plain sentences."""

from ttfit.results import PRECISION
from ttfit.validation.claims import Claims

# The model's error counts as small beside the noise below this share of it.
MOSTLY_NOISE = 0.6
# An error is called uncertain if its standard error is this share of it, or if it rests on fewer values.
UNCERTAIN, FEW_VALUES = 0.2, 40


def verdict(claims: Claims, checks: int, size: float, unit: str) -> tuple[str, str]:
    """The reason and the advice, from `checks` held-out values of this `size`.

    `unit` is "rows" or "evaluations".
    """
    if claims.error is None:
        return "budget", f"There are too few {unit} to hold any out, so the error is unknown."
    if claims.error <= PRECISION * size:
        return "precision", (
            f"The model matches {checks:,} held-out values to machine precision."
            " It could still miss a narrow feature that no point fell on."
        )
    own = f"Against the noise-free function, the model's error is about {claims.own_error:.2g}."
    if claims.own_error < MOSTLY_NOISE * (claims.noise or 0.0):
        return "budget", f"The held-out error is mostly noise. {own} Four times the {unit} would halve that."
    if claims.noise is None:
        own = f"The model's error is about {claims.error:.2g}, including any noise."
    return "budget", f"{own} More {unit} should lower it."


def on_uncertainty(claims: Claims, independent_checks: int) -> str:
    precise = independent_checks >= FEW_VALUES and claims.uncertainty < UNCERTAIN * (claims.error or 0.0)
    if precise or not claims.error:
        return ""
    return "The held-out error rests on few values, so the true error may be twice as large, or much smaller."


def on_outliers(claims: Claims, kept: bool) -> str:
    if not (count := int(claims.outliers.sum())):
        return ""
    if not kept:
        return f"Outliers dropped: {count:,}."
    return (
        f"Outliers kept: {count:,}. If they are glitches, set outliers to drop;"
        f" the error on the other values would be about {claims.error_without_outliers:.2g}."
    )


def on_runs(columns: list[str], runs: int) -> str:
    return (
        f"The rows form {runs:,} runs, within which {', '.join(columns)} do not change."
        " Whole runs were held out, so the error is that of predicting a new run."
    )


def on_constant(value: float) -> tuple[str, str]:
    sentence = (
        "Every value is the same. The function may still differ in a small region that no point fell on."
    )
    return "constant" if value else "zero", sentence
