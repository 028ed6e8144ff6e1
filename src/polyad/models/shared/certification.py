"""The certificate of a latent-variable model."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import stdtrit

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.certificates.assessment import assess
from polyad.certificates.certificate import Certificate
from polyad.certificates.evidence import Verdict
from polyad.models.shared.base import LatentModel
from polyad.solvers.base import Run

_REPLICATES = 24


def certify_model(model: LatentModel) -> Certificate:
    """Certify the model's own moment tensor, and add error bars for its parameters."""
    certificate = _verdict(model, model._moment_model())
    bars, radii = model._known_error_bars(), None
    if bars is None:
        bars, radii = _bootstrap(model)
        note = f"The error bars come from {_REPLICATES} refits to data drawn from the model."
    else:
        note = "The error bars come from the observed information."
    for name in {"transmat_", "emissionprob_", "probabilities_"} & set(bars):
        bars[name] = _off_the_boundary(
            bars[name], getattr(model, name), 3 * model.n_components_ / model.n_samples_
        )
    unstable = {*certificate.non_unique_components, *_unstable(model, bars, radii)}
    notes = [note, *model._faults()]
    if model.n_components_ > 1 and not model._needs_every_component(Run(np.random.default_rng(0))):
        gaps = _gaps(model._components())
        unstable.update(int(j) for j in np.unravel_index(gaps.argmin(), gaps.shape))
        notes.append("Fewer components would fit about as well. Try n_components='auto'.")
    return replace(
        certificate, error_bars=bars, unstable_components=(*sorted(unstable),), notes=(*notes,)
    )


def _verdict(model: LatentModel, cp: CP) -> Certificate:
    certificate = assess(cp)
    reason = f"in the model's moment of order {len(cp.factors)}, {certificate.reason}"
    if certificate.verdict == Verdict.NOT_UNIQUE and not model._moment_is_everything():
        reason += "; other moments or a boundary may still decide"
        unproved = replace(certificate, rival=None, locally_unique=None, family_dimension=None)
        return replace(unproved, verdict=Verdict.UNKNOWN, reason=reason)
    gap = model._proof_gap()
    if any(model._faults()):
        gap = "the data may not hold that moment's components (see the note)"
    if gap and certificate.verdict != Verdict.NOT_UNIQUE:
        reason += f", but {gap}" * (certificate.verdict == Verdict.UNIQUE)
        return replace(certificate, verdict=Verdict.UNKNOWN, reason=reason, locally_unique=None)
    return replace(certificate, reason=reason)


def _bootstrap(model: LatentModel) -> tuple[dict[str, Any], HostArray]:
    """Return the half-widths by attribute, and each component's 95% radius.

    Moment noise is not independent between entries, so the tensor's own bars would be wrong.
    Long data is simulated at a shorter length, and the spread scaled by the root of the ratio.
    """
    run = Run(np.random.default_rng(0))
    count = round(min(model.n_samples_, model._replicate_size()))
    twins = [model._replicate(count, run) for _ in range(_REPLICATES)]
    scale = stdtrit(_REPLICATES - 1, 0.975) * math.sqrt(count / model.n_samples_)

    def half_width(values: list[Any]) -> Any:
        if isinstance(values[0], list):
            return [half_width(list(part)) for part in zip(*values, strict=True)]
        return scale * np.std(values, axis=0, ddof=1)

    bars = {name: half_width([getattr(twin, name) for twin in twins]) for name in model._estimates}
    spread = half_width([twin._components() for twin in twins])
    return bars, np.linalg.norm(spread, axis=1) * 0.6  # a length varies less than one coordinate


def _unstable(model: LatentModel, bars: dict[str, Any], radii: HostArray | None) -> list[int]:
    """Return the components that may have no weight, or lie within reach of another."""
    components = model._components()
    if radii is None:
        radii = np.linalg.norm(np.hstack(bars[model._estimates[-1]]), axis=1) * 0.6
    unstable = ~(radii <= 0.5 * _gaps(components).min(axis=1))
    for name in ("weights_", "kurtosis_", "alpha_"):
        if name in bars and len(components) > 1:
            unstable |= ~(bars[name] < np.abs(getattr(model, name)))
    return list(np.flatnonzero(unstable).tolist())


def _gaps(components: HostArray) -> HostArray:
    return np.asarray(cdist(components, components) + np.diag(np.full(len(components), np.inf)))


def _off_the_boundary(bars: Any, probabilities: Any, least: float) -> Any:
    """A probability that is estimated as 0 does not vary, so give it the bar of its row."""
    if isinstance(bars, list):
        return [_off_the_boundary(*pair, least) for pair in zip(bars, probabilities, strict=True)]
    typical = np.maximum(bars, np.median(bars, axis=1, keepdims=True))
    return np.maximum(np.where(probabilities < least, typical, bars), least)
