"""What `decompose_coupled` returns, and the proof that it is unique."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.cp import CP, on_host
from polyad.algebra.namespace import HostArray, epsilon
from polyad.algebra.products import grams, hadamard, unit_columns
from polyad.multiway.cp.result import certificate_from, factor_tables
from polyad.runtime.summaries import Summary, abridged, as_html, as_text
from polyad.solvers.base import Stage, Status
from polyad.tensors.labelled import Axis

if TYPE_CHECKING:
    import pandas as pd

    from polyad.certificates.certificate import Certificate

_INDEPENDENT = 1e-6
"""Unit columns are independent, far beyond rounding, if their Gram matrix is above this."""

_NO_BARS = (
    "There are no error bars for coupled blocks, so it is not known how far noise moves them."
)


class Coverage(NamedTuple):
    """Flags for the samples of which a block has any entry, and whether it has all of those."""

    samples: HostArray
    is_complete: bool


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class CoupledDecomposition:
    """A CP model of each block, with one factor in common. Printing it gives a summary.

    Attributes
    ----------
    cps : list of CP
        Column r is the same component in all of them. They fall in order of their share of the
        scaled blocks together, so the weights of one block need not fall.
    relative_errors : tuple of float
        For each block, on its observed entries.
    status, stages, warnings, options
        As in a `Decomposition`.
    axes : tuple
        Each block's axes, as in a `Decomposition`.
    shared : tuple of int
        Each block's shared mode.
    """

    cps: list[CP]
    relative_errors: tuple[float, ...]
    status: Status
    stages: tuple[Stage, ...]
    warnings: tuple[str, ...]
    axes: tuple[tuple[Axis, ...], ...]
    shared: tuple[int, ...]
    options: dict[str, Any] = field(default_factory=dict)
    _coverage: tuple[tuple[HostArray, bool], ...]

    @cached_property
    def certificate(self) -> "Certificate":
        """Whether the fit is unique. It has no error bars, and is computed on first use."""
        from polyad.certificates.certificate import Certificate
        from polyad.certificates.evidence import Verdict

        blocks = [
            _Block(on_host(cp), mode, *coverage)
            for cp, mode, coverage in zip(self.cps, self.shared, self._coverage, strict=True)
        ]
        reason = "no block without gaps in its samples is proved unique and fixes all the others"
        if all(len(cp.factors) == 2 for cp in self.cps):
            reason = "matrices alone leave their components free to rotate, unless signs hold them"
        precision = max(epsilon(cp.weights) for cp in self.cps)
        for number, block in enumerate(blocks):
            if block.is_complete and _fixes_the_rest(block, blocks):
                own = certificate_from(block.observed_part(), None, {}, 1.0, precision)
                if own.verdict == Verdict.UNIQUE:
                    reason = f"for block {number} {own.reason}, and that fixes the other blocks"
                    return replace(own, reason=reason, notes=(*own.notes, _NO_BARS))
        first = CP(blocks[0].cp.weights, [np.nan_to_num(f) for f in blocks[0].cp.factors])
        return Certificate(
            verdict=Verdict.UNKNOWN, reason=reason, notes=(_NO_BARS,), _cp=first, _budget=1.0
        )

    def to_dataframes(self) -> "list[dict[str, pd.DataFrame]]":
        """Return for each block its factors by the mode's name, as a `Decomposition` does."""
        return list(map(factor_tables, self.cps, self.axes))

    def __repr__(self) -> str:
        return as_text(self.summary())

    def __str__(self) -> str:
        return as_text(self.certificate.summary(self.summary()))

    def _repr_html_(self) -> str:
        return as_html(self.summary())

    def summary(self) -> Summary:
        """Return the lines on the fit itself, each as a heading and a sentence."""
        seconds = sum(stage.seconds for stage in self.stages)
        lines = [
            ("Model", f"rank {self.cps[0].rank}, for {len(self.cps)} blocks that share a mode"),
            ("Status", f"{self.status.replace('_', ' ')} after {seconds:.2g} s"),
        ]
        for number, (cp, error) in enumerate(zip(self.cps, self.relative_errors, strict=True)):
            shape, weights = " x ".join(map(str, cp.shape)), abridged(cp.weights)
            lines.append(
                (f"Block {number}", f"{shape}; relative error {error:.4g}; weights {weights}")
            )
        return lines


class _Block(NamedTuple):
    cp: CP
    mode: int
    samples: HostArray
    is_complete: bool

    def observed_part(self) -> CP:
        factors = list(self.cp.factors)
        factors[self.mode] = factors[self.mode][self.samples]
        return CP(self.cp.weights, factors)

    def is_fixed_by(self, known: HostArray) -> bool:
        """Whether the scores of the known samples fix the block's terms, by linear equations."""
        scores = unit_columns(self.cp.factors[self.mode][known & self.samples])[0]
        return self.is_complete and self.cp.weights.all() and _is_definite(scores.T @ scores)

    def fixes_scores(self) -> bool:
        """Whether the block's terms fix the scores of each of its samples."""
        return _is_definite(hadamard(grams(self.cp.factors), self.mode))


def _is_definite(gram: HostArray) -> bool:
    return bool(np.linalg.eigvalsh(gram)[0] > _INDEPENDENT)


def _fixes_the_rest(anchor: _Block, blocks: list[_Block]) -> bool:
    """Whether all follows from one block: others' terms from scores, and more scores from those."""
    known, waiting = anchor.samples, [block for block in blocks if block is not anchor]
    while fixed := [block for block in waiting if block.is_fixed_by(known)]:
        waiting = [block for block in waiting if all(block is not other for other in fixed)]
        known = np.any([known, *(b.samples for b in fixed if b.fixes_scores())], axis=0)
    return not waiting and bool(known.all())
