"""A hidden Markov model of symbols."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.data.categories import MISSING, Tally, decode, distinct, encode, union
from polyad.data.sequences import CHUNK, Sequences
from polyad.distributions.categorical import Symbols, SymbolsFamily
from polyad.latent.base import Fitted, Fitting, off_the_boundary
from polyad.latent.markov.baum_welch import BaumWelch, chain_statistics
from polyad.latent.markov.method import (
    ChainMethod,
    ChainSums,
    Extent,
    SequenceBatch,
    after_batch,
)
from polyad.latent.markov.model import Chain
from polyad.latent.markov.symbol_search import search_chain
from polyad.latent.search import Search
from polyad.latent.spectral.batches import Thinned
from polyad.latent.spectral.symbols import (
    count_windows,
    estimate_chain,
    half_window,
    window_factors,
)
from polyad.runtime.blocks import Rows
from polyad.runtime.limits import require_memory

_BYTES_A_PROBABILITY = 200.0
"""For each run of symbols and each state, in all the factors that an estimate holds."""
_LARGE_ALPHABET, _STEPS_A_PROBABILITY = 200, 20
"""With more symbols, and fewer steps for each emission probability, the search fits noise."""


@dataclass(frozen=True, eq=False)
class SymbolChain(Chain):
    """Each state has a probability for each symbol."""

    emission: Symbols

    @property
    def signatures(self) -> HostArray:
        return self.emission.probabilities

    @property
    def half_window(self) -> int:
        return half_window(*self.signatures.shape) + 1  # one more step fixes the transitions

    def log_table(self, data: Sequences) -> tuple[HostArray, HostArray]:
        codes = np.r_[np.arange(self.signatures.shape[1]), MISSING]
        return self.emission.log_densities(codes), data.rows.collect(np.asarray, CHUNK)

    def simulate(self, count: int, rng: np.random.Generator) -> Sequences:
        return replace(super().simulate(count, rng), symbols=self.emission.symbols)

    def widened(self, bars: dict[str, Any]) -> dict[str, Any]:
        emissions = off_the_boundary(
            bars["emissionprob"], self.signatures, self.count * self.shares[:, None]
        )
        return super().widened(bars) | {"emissionprob": emissions}


@dataclass(frozen=True, eq=False, kw_only=True)
class SymbolsMethod(ChainMethod):
    """Moments of the windows, their likelihood, and then Baum-Welch."""

    model = SymbolChain

    def family(self, data: Sequences, like: Any = None) -> SymbolsFamily:
        assert data.symbols is not None
        return SymbolsFamily(data.symbols)

    def estimate(
        self, family: SymbolsFamily, data: Sequences, k: int, run: Fitting, start: Any
    ) -> HostArray:
        width = self._width(k, family.size)
        begin = start and window_factors(start.shares, start.transmat, start.signatures, width // 2)
        return _estimate(*count_windows(data, family.size, width), family.size, k, run, begin)

    def search(
        self, family: SymbolsFamily, data: Sequences, k: int, run: Fitting
    ) -> Search[BaumWelch]:
        search, used_window = search_chain(family, data, k, self._width(k, family.size), run)
        if k > 1 and not used_window:
            self.unused_window(run)
        return search

    def doubts(self, fitted: Fitted, data: Any, run: Fitting) -> Iterable[str]:
        k, size = fitted.model.signatures.shape
        if k > 1 and size > _LARGE_ALPHABET and data.count < _STEPS_A_PROBABILITY * k * size:
            yield (
                f"{data.count:,.0f} steps are few for {size:,} symbols in {k} states, so the fit "
                "may be a poor optimum that follows the noise. Join the rare symbols into one."
            )

    def add_batch(
        self, sums: ChainSums | None, data: SequenceBatch, k: int, run: Fitting
    ) -> ChainSums:
        steps = data.data.loaded()
        assert steps.symbols is not None
        symbols = steps.symbols
        if sums and data.continues:
            symbols = union([distinct(sums.tail), symbols], steps.scales)
            codes = np.append(encode(steps.symbols, symbols, ""), MISSING)[steps.rows.source]
            steps = replace(steps, rows=Rows(codes)).after(encode(sums.tail, symbols, ""))
        width = sums.sums.tally.width if sums else self._width(k, len(symbols))
        windows = count_windows(steps, len(symbols), width)
        tally = Tally((symbols,) * width, *windows, steps.scales * width)
        thinned = (sums.sums if sums else Thinned()).extended(tally, k * len(symbols), run.rng)
        kept = after_batch(sums, steps, thinned, width)
        return kept._replace(tail=decode(kept.tail, symbols))

    def fit_sums(self, sums: ChainSums, k: int, run: Fitting) -> Fitted:
        tally: Tally = sums.sums.tally
        run.doubts += sums.sums.doubts()
        family = SymbolsFamily(tally.categories[0])
        stats = _estimate(tally.codes, tally.counts, family.size, k, run, None)
        return self.fitted(
            family, stats, 1, Extent(sums.lengths, sums.run, float(tally.counts.sum())), run
        )

    def faults(self, model: SymbolChain) -> Iterable[str]:
        k, size = model.signatures.shape
        width = model.run if self.refine else min(self._width(k, size), model.run)
        free = (size - 1) * size ** (width - 1)  # the windows' shares that stationarity leaves free
        if k > 1 and (width < 3 or k * (k + size - 2) > free):
            remedy = "longer sequences without gaps" if width == model.run else "a longer window"
            yield (
                f"Runs of {width} from {size} symbols cannot identify {k} states. Use {remedy}, "
                "or fewer states."
            )
        yield from model.faults()

    def _width(self, k: int, symbols: int) -> int:
        width = self.window or 2 * half_window(k, symbols) + 1
        if not symbols:
            raise ValueError("every symbol is missing")
        size = _BYTES_A_PROBABILITY * k * symbols ** (width // 2)
        require_memory(size, f"a window of {width} from {symbols} symbols", "shorten it")
        return width


def _estimate(
    windows: HostArray, counts: HostArray, size: int, k: int, run: Fitting, start: Any
) -> HostArray:
    if not len(windows):
        raise ValueError(
            f"no sequence has {windows.shape[1]} symbols in a row, which the moments need"
        )
    return chain_statistics(*estimate_chain(windows, counts, size, k, run, False, start))
