"""The public call that checks a fit against its data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from polyad.algebra.namespace import HostArray
from polyad.multiway.cp.certify import with_its_data
from polyad.multiway.result import TensorResult
from polyad.solvers.base import Run
from polyad.trust.halves import replicate
from polyad.trust.outliers import outliers
from polyad.trust.rivals import doubted, least_agreement, rivals_among
from polyad.trust.runs import running
from polyad.trust.study import Check, F, Influence, Study
from polyad.validation.report import OtherOptimum, Validation

_NOT_REPLICATED = "two halves of the data give different components"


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
    result_or_model : the result of a decomposition, a CP or a fitted estimator
        A bare model, of TensorLy or pyttb too, is taken for a least-squares fit with no constraint.
    data
        What it was fitted to. For coupled blocks that is their list.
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
    with running("validate", random_state, None, progress) as run:
        return _validation(*_opened(result_or_model, data, sample_mode, run, arguments), run)


def _opened(
    fitted: Any, data: Any, sample_mode: Any, run: Run, arguments: dict[str, Any]
) -> tuple[Study[Any], Any, Mapping[int, str]]:
    """Return the study of the data, the caller's fit, and what its certificate holds unstable."""
    fitted = getattr(fitted, "result_", fitted)
    if isinstance(fitted, TensorResult):
        arguments = {name: value for name, value in arguments.items() if value is not None}
        if unknown := arguments.keys() - fitted._data_arguments:
            raise TypeError(f"validate takes no {min(unknown)} with a {type(fitted).__name__}")
        study, fit = fitted._restated(data, run, sample_mode, **arguments)
        return study, fit, fitted.certificate.why_unstable
    if not hasattr(fitted, "fit"):
        return *with_its_data(fitted, data, run, sample_mode, **arguments), {}
    from polyad.validation.latent_study import opened  # a tensor needs no scikit-learn

    return opened(fitted, data, sample_mode, run, **arguments)


def _validation(study: Study[F], fit: F, unstable: Mapping[int, str], run: Run) -> Validation:
    if not (shares := study.shares(fit)).any():
        raise ValueError("validate needs a model that is not zero")
    split_half, held_out = replicate(study, fit, int(run.rng.integers(2**63)), run)
    lean = study.lean(fit, run)
    rivals = rivals_among(study, fit, study.other_optima(lean, run), run, lean)
    differing = np.flatnonzero(~(split_half >= study.same_component)).tolist()
    reasons = doubted(rivals) | dict.fromkeys(differing, _NOT_REPLICATED)
    reasons |= dict(unstable) | study.unsound(fit)
    checks = pd.DataFrame(list(study.checks(fit, run)), columns=Check._fields)
    return Validation(
        components=_components(shares, split_half, least_agreement(study, fit, rivals), reasons),
        samples=_samples(study.examined_samples(fit, run)),
        checks=checks.astype({"passed": bool}).set_index("name").rename_axis("check"),
        held_out=held_out,
        held_out_measure=study.held_out_measure,
        rivals=tuple(OtherOptimum(*study.published(other), lacks) for other, lacks in rivals),
        notes=tuple(study.notes(fit, [rival.fit for rival in rivals])),
    )


def _components(
    share: HostArray, split_half: HostArray, starts: HostArray, reasons: Mapping[int, str]
) -> pd.DataFrame:
    """A component replicates unless it has a reason not to."""
    index = pd.RangeIndex(len(share), name="component")
    columns = {
        "share": share,
        "split_half": split_half,
        "starts": starts,
        "replicates": ~index.isin(list(reasons)),
        "reason": [reasons.get(component, "") for component in index],
    }
    return pd.DataFrame(columns, index)


def _samples(influence: Influence) -> pd.DataFrame:
    residual, leverage, _, index = influence
    columns = {"residual": residual, "leverage": leverage, "outlier": outliers(influence)}
    return pd.DataFrame(
        columns, pd.RangeIndex(len(residual), name="sample") if index is None else index
    )
