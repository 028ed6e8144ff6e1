"""What `decompose_coupled` returns, and the proof that it is unique."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from polyad.algebra.cp import CP, as_cp, on_host
from polyad.algebra.namespace import HostArray, epsilon
from polyad.algebra.products import grams, hadamard, unit_columns
from polyad.inputs.again import given_again
from polyad.inputs.given import given
from polyad.multiway.coupled.study import study_of
from polyad.multiway.cp.result import certificate_of
from polyad.multiway.residuals import mean_losses, pair_table, two_modes
from polyad.multiway.result import Loadings, TensorResult, numbered
from polyad.runtime.summaries import Summary, abridged
from polyad.solvers.base import Fit, Run, SearchRecord
from polyad.tensors.labelled import Axis, with_labels
from polyad.trust.runs import start_run
from polyad.trust.study import Part
from polyad.trust.tensor_study import rows_of

if TYPE_CHECKING:
    import pandas as pd

    from polyad.certificates.certificate import Certificate

_INDEPENDENT = 1e-6
"""Unit columns are independent, far beyond rounding, if their Gram matrix is above this."""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class CoupledDecomposition(TensorResult):
    """A CP model of each block, with one factor in common. Printing it gives a summary.

    Attributes
    ----------
    cps : list of CP
        Column r is the same component in all of them. They fall in order of their share of the
        scaled blocks together, so the weights of one block need not fall.
    relative_errors : tuple of float
        For each block, on its observed entries.
    relative_error : float
        Their root mean square.
    model : list of CP
        The same as `cps`.
    status, stages, warnings, rank_table, options
        As in a `Decomposition`.
    axes : tuple
        Each block's axes, as in a `Decomposition`.
    shared : tuple of int
        Each block's shared mode.
    """

    cps: list[CP]
    relative_errors: tuple[float, ...]
    axes: tuple[tuple[Axis, ...], ...]
    shared: tuple[int, ...]
    _coverage: tuple[tuple[HostArray, bool], ...]
    """For each block, flags for the samples that it has, and whether it has all of each."""
    _scales: tuple[float, ...]

    @property
    def model(self) -> list[CP]:
        """The same as `cps`."""
        return self.cps

    @property
    def _loadings(self) -> Loadings:
        """The weights are those of the blocks together, each scaled as it was for the fit."""
        cps, first = [on_host(cp) for cp in self.cps], self.shared[0]
        factors, axes = [cps[0].factors[first]], [self.axes[0][first]]
        for number, (cp, own, shared) in enumerate(zip(cps, self.axes, self.shared, strict=True)):
            modes = [mode for mode in range(len(own)) if mode != shared]
            factors += [cp.factors[mode] for mode in modes]
            axes += [own[j]._replace(name=f"block {number}: {own[j].name}") for j in modes]
        scaled = [cp.weights * scale for cp, scale in zip(cps, self._scales, strict=True)]
        return Loadings(CP(np.linalg.norm(scaled, axis=0), factors), axes)

    def _verdict(self) -> "Certificate":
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
                own = certificate_of(block.observed_part(), {}, 1.0, precision)
                if own.verdict == Verdict.UNIQUE:
                    reason = f"for block {number} {own.reason}, and that fixes the other blocks"
                    return replace(own, reason=reason)
        first = CP(blocks[0].cp.weights, [np.nan_to_num(f) for f in blocks[0].cp.factors])
        return Certificate(verdict=Verdict.UNKNOWN, reason=reason, _cp=first, _budget=1.0)

    def to_dataframes(self) -> "list[dict[str, pd.DataFrame]]":
        """Return for each block its factors by the mode's name, as a `Decomposition` does."""
        return [Loadings(cp, axes).tables() for cp, axes in zip(self.cps, self.axes, strict=True)]

    def _description(self) -> Summary:
        lines = [
            ("Model", f"rank {self.cps[0].rank}, for {len(self.cps)} blocks that share a mode")
        ]
        for number, (cp, error) in enumerate(zip(self.cps, self.relative_errors, strict=True)):
            shape, weights = " x ".join(map(str, cp.shape)), abridged(cp.weights)
            lines.append(
                (f"Block {number}", f"{shape}; relative error {error:.4g}; weights {weights}")
            )
        return lines

    def _residual_table(self, data: Any, modes: Any) -> "pd.DataFrame":
        """The modes are those of `_loadings`, and by default those of the first block."""
        axes = self._loadings.axes
        pair = two_modes(modes, axes[: len(self.axes[0]) if modes is None else None], 0)
        own = [(b, j) for b, n in enumerate(map(len, self.axes)) for j in range(n)]
        own = [(b, j) for b, j in own if j != self.shared[b]]
        number, *others = {own[mode - 1][0] for mode in pair if mode}
        if others:
            raise ValueError(f"modes must be two of one block, not {modes!r}")
        up, across = (own[mode - 1][1] if mode else self.shared[number] for mode in pair)
        study, fit = cast(Any, self._restated(data, start_run(0, None, None), None))
        block, cp = study.blocks[number].data, study.whole.split(fit.cp)[number]

        def losses_of(row: HostArray, part: Any) -> Any:
            return study.problem.loss.slice_deviances(part, rows_of(cp, row, up), across)

        return pair_table(mean_losses(block, up, across, losses_of) * block.scale**2, axes, pair)

    def _tables(self) -> "dict[str, pd.DataFrame]":
        weights = {f"weight in block {number}": cp.weights for number, cp in enumerate(self.cps)}
        factors = {
            f"block {number} {name}": table
            for number, block in enumerate(self.to_dataframes())
            for name, table in numbered(block).items()
        }
        names = iter(factors)
        by_block = [[next(names) for _ in axes] for axes in self.axes]
        own = [by_block[0][self.shared[0]]]
        for block, shared in zip(by_block, self.shared, strict=True):
            own += block[:shared] + block[shared + 1 :]
        components = self._components().assign(**weights)
        return {"components": components, **factors, **self._error_tables(own)}

    def _facts(self) -> dict[str, Any]:
        return super()._facts() | {"relative_errors": self.relative_errors}

    def _restated(self, data: Any, run: Run, sample_mode: Any) -> Part[Fit]:
        if not isinstance(data, list | tuple) or len(data) != len(self.cps):
            raise ValueError(f"the model is of {len(self.cps)} coupled blocks; give a list of them")
        options = self.options | ({} if sample_mode is None else {"sample_mode": sample_mode})
        blocks = []
        for number, (block, axes) in enumerate(zip(data, self.axes, strict=True)):
            chosen = [one for one in self._selections if one.block == number]
            blocks.append(given_again(given(with_labels(block)), axes, chosen).labelled)
        study = study_of(blocks, self.cps[0].rank, self.shared, **options)
        shapes = [block.data.shape for block in study.blocks], [cp.shape for cp in self.cps]
        if shapes[0] != shapes[1]:
            raise ValueError("the blocks have the shapes {}, but the model has {}".format(*shapes))

        def as_fit(cps: list[CP]) -> Fit:
            pairs = zip(study.blocks, cps, strict=True)
            cp = study.whole.joined([b.data.narrowed(as_cp(own, unknown=0)) for b, own in pairs])
            return Fit(cp, study.problem.error_of(cp), self.status)

        others = tuple(as_fit(rival) for rival, _ in self._findings.rivals)
        return Part(study, as_fit(self.cps)._replace(search=SearchRecord(1, 1, others, False)))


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
