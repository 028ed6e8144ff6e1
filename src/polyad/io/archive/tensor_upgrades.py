"""Bring the records of a decomposition from versions 1 and 2 of the format to the present one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from polyad.algebra.cp import CP, squared_norm
from polyad.multiway.cp.result import Noise
from polyad.trust.findings import Findings

Keys = dict[str, Any]

_UNTESTED = "the residual was not tested when this result was saved. Give certify the tensor"


def _decomposition(keys: Keys) -> Keys:
    """The noise and the findings were one record, "Evidence". Version 1 tested no residual."""
    evidence = keys.pop("_evidence")
    evidence["bars"] = evidence.get("sample_bars")
    if not (evidence.get("is_tested") or evidence.get("caveat")):
        evidence["caveat"] = _UNTESTED
    noise, findings = (
        kind(**{field: evidence[field] for field in kind._fields if field in evidence})
        for kind in (Noise, Findings)
    )
    renamed = {key.removeprefix("_"): value for key, value in keys.items()}
    return renamed | {"noise": noise, "findings": findings}


def _coupled(keys: Keys) -> Keys:
    """The blocks' weights were not kept, and their norms follow from the model and its errors."""
    errors = np.array(keys["relative_errors"])
    known = [CP(cp.weights, [np.nan_to_num(f) for f in cp.factors]) for cp in keys["cps"]]
    sizes = np.sqrt([squared_norm(cp) or 1.0 for cp in known])
    return {
        "coverage": keys.pop("_coverage"),
        "scales": tuple((np.sqrt(np.maximum(1 - errors**2, 0)) / sizes).tolist()),
        "relative_error": math.sqrt(np.mean(errors**2)),
    } | keys


UPGRADES: dict[str, Callable[[Keys], Keys]] = {
    "CoupledDecomposition": _coupled,
    "Decomposition": _decomposition,
    "Evidence": dict,
}
"""By the name of a record. One that no longer exists stays a dict, for the record around it."""
