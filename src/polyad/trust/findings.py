"""What rivals and refits say of a tensor model's fit. A result keeps this in place of the data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from polyad.algebra.namespace import HostArray
from polyad.solvers.base import Run, Status
from polyad.trust.rivals import doubted, rivals_among
from polyad.trust.tensor_study import T, TensorStudy

if TYPE_CHECKING:
    from polyad.certificates.certificate import Certificate

NOT_CONVERGED = "the fit did not converge"

_FEWEST_SAMPLES = 4
"""With fewer, the spread between samples says next to nothing."""

_RIVAL_NUMBERS = 2**18
"""A result keeps its rivals' factors up to this size. What they put in doubt is always kept."""


class Findings(NamedTuple):
    """The bars are those of `TensorStudy.terms`, in the caller's units and on all their slices."""

    no_bars: str = ""
    """Why there are none, though the caller named the samples."""
    doubts: dict[int, str] | None = None
    """The components that a check has found unstable, with the reasons."""
    rivals: tuple[tuple[Any, float], ...] = ()
    """Other optima that fit about as well, with their relative errors."""
    bars: tuple[Any, ...] | None = None
    """The fields of the `ErrorBars` that come from the variation between samples."""
    entry_bars: list[HostArray] | None = None
    is_at_rest: bool = False
    """Whether the fit has converged, or would without its spares, which can crawl on for ever."""
    has_all_rivals: bool = False
    """Whether the fit has searched, and its rivals were judged by the samples."""


def examine(study: TensorStudy[T], fit: T, others: Sequence[T], run: Run) -> Findings:
    """Compare a fit with the other optima that were seen and, if there are samples, with refits."""
    lean = study.lean(fit, run)
    others = sorted([*others, *study.seen_optima(fit)], key=study.cost) if lean is fit else [lean]
    rivals, terms = rivals_among(study, fit, others, run, lean), study.terms(fit)
    found = Findings()
    if study.has_samples and terms.weights.any():
        found = _from_refits(study, fit, lean, [rival.fit for rival in rivals], run)
    kept = rivals[: _RIVAL_NUMBERS // study.published_size(fit)]
    return found._replace(
        is_at_rest=Status.CONVERGED in (fit.status, lean.status),
        has_all_rivals=bool(found.bars) and study.has_searched(fit),
        doubts=(found.doubts or {}) | doubted(rivals) | study.unsound(fit),
        rivals=tuple(study.published(rival.fit) for rival in kept),
    )


def _from_refits(study: TensorStudy[T], fit: T, lean: T, rivals: list[T], run: Run) -> Findings:
    from polyad.trust.bars import sample_bars  # a plain fit needs no SciPy

    if study.count < _FEWEST_SAMPLES:
        return Findings(f"they need {_FEWEST_SAMPLES} samples or more, and there are {study.count}")
    found = None
    if not run.expired:
        found = study.own_bars(fit, lean, rivals, run) or sample_bars(study, fit, lean, rivals, run)
    if found is None or run.expired:
        return Findings("the time limit came first")
    run.record("error bars", study.relative(fit.error))
    bars = found.bars._replace(weights=found.bars.weights * study.scale)
    entry_bars = found.entry_bars and study.widened(found.entry_bars)
    return Findings(doubts=found.doubts, bars=tuple(bars), entry_bars=entry_bars)


def with_findings(certificate: "Certificate", findings: Findings) -> "Certificate":
    """Add the bars and the doubts to a verdict."""
    from polyad.certificates.assessment import SAMPLES_DIFFER
    from polyad.certificates.certificate import SAMPLES, with_unstable
    from polyad.certificates.error_bars import ErrorBars

    for component, reason in (findings.doubts or {}).items():
        certificate = with_unstable(certificate, [component], reason)
    if findings.bars is None:
        reason = (
            findings.no_bars or "they come from the variation between samples; give sample_mode"
        )
        note = f"There are no error bars, since {reason}."
        return replace(certificate, notes=(*certificate.notes, note))
    bars, caveat = ErrorBars(*findings.bars), "" if findings.is_at_rest else NOT_CONVERGED
    too_wide = [component for component, holds in enumerate(bars.reliable) if not holds]
    certificate = replace(
        certificate,
        error_bars=bars._replace(reliable=bars.reliable & (not caveat)),
        entry_bars=findings.entry_bars,
        error_model=SAMPLES,
        caveat=caveat,
    )
    return with_unstable(certificate, too_wide, SAMPLES_DIFFER)
