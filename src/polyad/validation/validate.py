"""The public call that checks a fit against its data."""

from typing import Any

from polyad.multiway.cp.result import Decomposition
from polyad.runtime.progress import reporter
from polyad.trust.runs import start_run
from polyad.validation.report import Validation
from polyad.validation.tensors import validate_decomposition


def validate(
    result_or_model: Any,
    data: Any,
    *,
    sample_mode: int | str | None = None,
    random_state: Any = None,
    progress: bool = False,
    **arguments: Any,
) -> Validation:
    """Check whether the components of a fit replicate, and whether the model suits the data.

    It fits halves of the samples apart, which costs about five fits.

    Parameters
    ----------
    result_or_model : Decomposition, CP or fitted estimator
        A bare model, of TensorLy or pyttb too, is taken for a least-squares fit with no constraint.
    data
        What it was fitted to.
    sample_mode : mode, optional
        For a tensor, the mode whose slices are independent samples. By default it is the one that
        `decompose` was given, or else the first.
    random_state : None, int or numpy.random.Generator
    progress : bool
        Show progress on standard error.
    **arguments
        What else the estimator's `fit` was given, such as `lengths`. A `Decomposition` knows its
        own `mask` and `weights`.

    Returns
    -------
    Validation

    Examples
    --------
    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_tensor((40, 8, 6), 2, noise=0.05, random_state=0)
    >>> result = polyad.decompose(tensor, 2, random_state=0)
    >>> polyad.validate(result, tensor, random_state=0).components["replicates"].tolist()
    [True, True]
    """
    fitted = result_or_model
    with reporter(progress, "validate") as report:
        run = start_run(random_state, None, report)
        if hasattr(fitted, "cps"):
            raise TypeError("validate takes a model of one tensor, not one of coupled blocks")
        if isinstance(fitted, Decomposition) or not hasattr(fitted, "fit"):
            return validate_decomposition(fitted, data, sample_mode, run, **arguments)
        # Imported here, since a tensor needs no scikit-learn.
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(fitted)
        if hasattr(fitted, "result_"):
            return validate_decomposition(fitted.result_, data, sample_mode, run, **arguments)
        if sample_mode not in (None, 0):
            raise ValueError(
                f"the samples of a {type(fitted).__name__} are its rows, so leave sample_mode out"
            )
        from polyad.validation.models import validate_model

        return validate_model(fitted, data, run.rng, report, **arguments)
