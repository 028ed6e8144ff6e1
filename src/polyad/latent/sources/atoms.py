"""Learn atoms from batches of rows, and escape poor optima by adding atoms and taking some away."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.algebra.products import unit_columns
from polyad.latent.base import Fitting
from polyad.latent.sources.noise import left_by_codes, middle, threshold_of
from polyad.latent.sources.pursuit import ATOM_ERROR, Codes, sparse_codes

FIRST_LEVEL, LEAST_LEVEL = 0.1, 3e-12
"""The first guess at what codes leave, and the least, for rows whose entries have variance 1."""

_BATCH, _BATCH_AN_ATOM = 512, 6
_STEPS = 12
"""The batches after each change in the number of atoms."""
_MEMORY = 0.5
"""The weight that earlier batches keep in the curvature. It damps the atoms that few rows use."""
_RIDGE = 1e-4
"""Keeps an atom that no code uses where it is."""
_COARSE, _FINE = 0.3, 0.03
"""However weak the noise, an atom must gain this share of a typical coefficient's square.
Otherwise any basis fits exactly, and nothing draws the atoms towards a sparse one."""
_SPARE, _FEWEST_SPARE = 0.2, 3
"""A round adds this share of new atoms."""
_ROUNDS, _PATIENCE, _AN_ATOM = 20, 3, 0.25
"""Rounds end when this many in a row have gained under this share of an average atom's cost."""
_SMALL_GAIN, _CLEAR_GAIN = 0.03, 0.2
_USUAL_A_COLUMN, _USUAL = 4, 256
"""Images take up to 4 d or 256 atoms for a small gain. More are chosen only for a clear gain."""
_ROWS_AN_ATOM = 20
_LEVEL_STEPS, _LEVEL_CHANGE = 30, 0.05
_TEXTURE = 2
"""Codes that leave this many times the noise leave texture, which no few atoms would fit."""
_INTO_TEXTURE, _SHORT = 4, 0.025
"""Atoms are then learned this many times below that level, with this relative threshold."""
_SURPLUS = 0.1
"""An atom that saves under this share of what a typical one does stands for a mix of others."""


class Atoms(NamedTuple):
    """Unit `(k, d)` atoms, and the variance and share of a row's energy that set the threshold."""

    vectors: HostArray
    level: float
    relative: float = ATOM_ERROR


class Coder(NamedTuple):
    """The most atoms in a code, and the least and the greatest level at which rows are coded."""

    most: int
    floor: float = LEAST_LEVEL
    ceiling: float = math.inf

    def codes(self, X: HostArray, atoms: Atoms, banned: HostArray | None = None) -> Codes:
        """Code rows in memory."""
        threshold = threshold_of(atoms.level, len(atoms.vectors))
        return sparse_codes(X, atoms.vectors, threshold, self.most, atoms.relative, banned=banned)

    def level(self, left: list[float], before: float) -> float:
        """Return the next level, from what `left_by_codes` gave for each block."""
        return self.clipped(middle(np.array(left)) if left else before / 2)

    def clipped(self, level: float) -> float:
        """Return the nearest level at which rows may be coded."""
        return min(max(level, self.floor), self.ceiling)


def normal_equations(X: HostArray, codes: Codes, atoms: HostArray) -> tuple[HostArray, HostArray]:
    """Return CᵀC, and Cᵀ times the residual."""
    # A code of more than half the dimension is as likely wrong as right.
    trusted = max(X.shape[1] // 2, int(middle(codes.counts)))
    gram, crossed = codes.sums(X, len(atoms), trusted)
    return gram, crossed - gram @ atoms


def least_squares_step(gram: HostArray, pull: HostArray) -> HostArray:
    """Return the change of the atoms that solves the normal equations."""
    ridge = _RIDGE * np.trace(gram) / len(gram) + 1e-300
    return np.asarray(np.linalg.solve(gram + ridge * np.eye(len(gram)), pull))


def unit_rows(matrix: HostArray) -> HostArray:
    """Return the rows at length 1."""
    return np.asarray(unit_columns(matrix.T)[0].T)


def costs(X: HostArray, codes: Codes, atoms: Atoms) -> HostArray:
    """Return what each row's code leaves, plus the threshold for each atom that it uses."""
    thresholds = threshold_of(atoms.level, len(atoms.vectors)) + atoms.relative * np.vecdot(X, X)
    return np.asarray(codes.left + thresholds * codes.counts)


def own_level(X: HostArray, vectors: HostArray, most: int) -> float:
    """Return the greatest level that codes at that level leave, the atoms' own error included."""
    atoms, coder = Atoms(vectors, 1.0), Coder(most)
    for _ in range(_LEVEL_STEPS):
        before, left = atoms.level, left_by_codes(coder.codes(X, atoms), X.shape[1])
        atoms = atoms._replace(level=coder.level(left, before))
        if atoms.level > (1 - _LEVEL_CHANGE) * before:
            break
    return atoms.level


def leaves_texture(level: float, coder: Coder) -> bool:
    """Whether an `own_level` is far above both the noise and the error of good atoms."""
    return level > max(_TEXTURE * coder.ceiling, FIRST_LEVEL / _TEXTURE)


def for_texture(atoms: Atoms, coder: Coder) -> Atoms:
    """Set a threshold that gives all rows a few atoms. Codes that reach the noise teach less."""
    return Atoms(atoms.vectors, max(atoms.level / _INTO_TEXTURE, coder.ceiling), _SHORT)


class Learner:
    """Trains atoms on batches of `(n, d)` rows, whose entries have a variance of about 1."""

    def __init__(self, X: HostArray, coder: Coder, run: Fitting) -> None:
        self.X, self.coder, self.run = X, coder, run
        self._lengths = np.sqrt(np.vecdot(X, X).astype(float)) + 1e-30
        self._ends = np.cumsum(self._lengths)

    def learn(self, start: HostArray, k: int) -> Atoms:
        """Return k atoms, from as many or fewer."""
        atoms = self._grown(Atoms(start, self.coder.clipped(FIRST_LEVEL)), k, _COARSE)
        atoms, is_flat = self._exchanged(atoms, _COARSE)
        if is_flat:
            return atoms
        return self._exchanged(self._trained(atoms, _FINE), _FINE)[0]  # which shows weak atoms

    def count(self) -> tuple[int, list[dict[str, Any]]]:
        """Double the atoms while that pays, then drop those that do not. Give a row for each k."""
        size, most = self.X.shape[1], max(len(self.X) // _ROWS_AN_ATOM, 1)
        k = min(size, _USUAL // 2, most)
        start = Atoms(np.empty((0, size)), self.coder.clipped(FIRST_LEVEL))
        tried = [atoms := self._trained(self._grown(start, k, _COARSE), _COARSE)]
        while 2 * k <= most and self._has_no_surplus(atoms):
            self.run.say(f"trying {2 * k} atoms")
            tried.append(more := self._trained(self._grown(atoms, 2 * k, _COARSE), _COARSE))
            gain = self._gain(atoms, more)
            is_usual = 2 * k <= min(_USUAL_A_COLUMN * size, _USUAL)
            if gain < (_SMALL_GAIN if is_usual else _CLEAR_GAIN):
                atoms = atoms if self._has_no_surplus(more) else more  # it may lack just a few
                break
            atoms, k = more, 2 * k
        if not self._is_textured(atoms):
            tried += self._with_fewer_atoms(self._trained(atoms, _FINE))
            tried += self._with_more_atoms(tried[-1], min(len(atoms.vectors), most))
            atoms = tried[-1]
        return len(atoms.vectors), self._table(tried)

    def _table(self, tried: list[Atoms]) -> list[dict[str, Any]]:
        """Return how well each number of atoms codes the same rows, at the same threshold."""
        X, weights = self._batch(2 * max(len(atoms.vectors) for atoms in tried))
        level, rows = min(atoms.level for atoms in tried), {}
        for atoms in tried:
            codes = self.coder.codes(X, Atoms(atoms.vectors, level, tried[-1].relative))
            rows[len(atoms.vectors)] = {
                "n_components": len(atoms.vectors),
                "share_left": weights @ codes.left / (weights @ np.vecdot(X, X) + 1e-300),
                "atoms_a_row": weights @ codes.counts,
            }
        return [rows[k] for k in sorted(rows)]

    def _exchanged(self, atoms: Atoms, share: float) -> tuple[Atoms, bool]:
        """Add atoms and drop the least useful, in rounds. Say whether the optimum is flat.

        In images no best set of k atoms stands out, and a small gain ends the search.
        """
        k, failures = len(atoms.vectors), 0
        spare = max(round(_SPARE * k), _FEWEST_SPARE)
        for number in range(_ROUNDS):
            self.run.say(f"learning the atoms: round {number + 1}")
            more = self._grown(atoms, k + spare, share)
            other = self._trained(_pruned(more, self._savings(more), k), share)
            gain = self._gain(atoms, other)
            atoms, failures = other if gain > 0 else atoms, (failures + 1) * (gain * k < _AN_ATOM)
            if gain < _SMALL_GAIN and self._is_textured(atoms):
                return atoms, True
            if failures == _PATIENCE:
                break
        return atoms, False

    def _is_textured(self, atoms: Atoms) -> bool:
        level = own_level(self.X[:_BATCH], atoms.vectors, self.coder.most)
        return leaves_texture(level, self.coder)

    def _with_fewer_atoms(self, atoms: Atoms) -> Iterator[Atoms]:
        """Yield ever fewer atoms, in steps that halve whenever a step costs more than it saves."""
        step = len(atoms.vectors) // 3
        yield atoms
        while (k := len(atoms.vectors)) > 1:
            self.run.say(f"trying fewer than {k} atoms")
            savings, step = self._savings(atoms), max(min(step, k // 3), 1)
            other = self._trained(_pruned(atoms, savings, k - step), _FINE)
            allowed = self._price(k - step, k)
            is_free = self._gain(atoms, other) > -allowed
            if not is_free and (step == 1 or self._needed(atoms, savings) <= k - step):
                other = self.learn(other.vectors, k - step)  # the wrong atom may have gone
                is_free = self._gain(atoms, other) > -allowed
            if is_free:
                yield (atoms := other)
            elif (step := step // 2) == 0:
                return

    def _with_more_atoms(self, atoms: Atoms, most: int) -> Iterator[Atoms]:
        """Yield one atom more while that pays. Atoms that were never found look like no loss."""
        while (k := len(atoms.vectors)) < most:
            more = self._exchanged(self._grown(atoms, k + 1, _FINE), _FINE)[0]
            same = self._trained(_pruned(more, self._savings(more), k), _FINE)
            if self._gain(same, more) < self._price(k, k + 1):
                return
            yield (atoms := more)

    def _price(self, fewer: int, more: int) -> float:
        """Return the share of the cost that more atoms must save. The last term is the BIC's."""
        bic = (more - fewer) * math.log(len(self.X)) / len(self.X)
        return _SURPLUS / more + _SMALL_GAIN * math.log2(more / fewer) + bic

    def _has_no_surplus(self, atoms: Atoms) -> bool:
        enough = (1 - _SPARE) * len(atoms.vectors)
        return self._is_textured(atoms) or self._needed(atoms, self._savings(atoms)) > enough

    def _needed(self, atoms: Atoms, savings: HostArray) -> int:
        """Count the atoms that are not surplus, and save more than the BIC charges for them."""
        count, size = self.X.shape
        charge = size * math.log(count) / count * min(atoms.level, self.coder.ceiling)
        return max(int(np.sum(savings > max(charge, _SURPLUS * np.quantile(savings, 0.6)))), 1)

    def _batch(self, k: int) -> tuple[HostArray, HostArray]:
        """Draw rows by length, as quiet ones teach little. The weights give means over all rows."""
        count = max(_BATCH, _BATCH_AN_ATOM * k)
        # One from each of equal stretches of the total length, which is steadier and quicker.
        places = (np.arange(count) + self.run.rng.random(count)) * (self._ends[-1] / count)
        drawn = np.searchsorted(self._ends[:-1], places)
        return self.X[drawn], self._ends[-1] / (len(self.X) * count) / self._lengths[drawn]

    def _trained(self, atoms: Atoms, share: float) -> Atoms:
        k, curvature = len(atoms.vectors), np.zeros(())
        for _ in range(_STEPS):
            X, weights = self._batch(k)
            codes, roots = self.coder.codes(X, atoms), np.sqrt(weights[:, None]).astype(X.dtype)
            weighted = codes._replace(values=codes.values * roots)
            gram, pull = normal_equations(X * roots, weighted, atoms.vectors)
            curvature = _MEMORY * curvature + gram
            moved = unit_rows(atoms.vectors + least_squares_step(curvature, pull))
            left = left_by_codes(codes, X.shape[1])
            level = self.coder.level(left, atoms.level)
            if left and leaves_texture(left[0], self.coder):
                atoms = for_texture(Atoms(moved, left[0]), self.coder)
            elif len(used := codes.values[codes.values != 0]):
                least = share * middle(used**2) / threshold_of(1.0, k)
                atoms = Atoms(moved, max(level, least))
            else:
                atoms = Atoms(moved, level)
        return atoms

    def _gain(self, atoms: Atoms, other: Atoms) -> float:
        """Return the share of the cost, beyond that of the noise, that other atoms save."""
        X, weights = self._batch(3 * len(atoms.vectors))
        finer = max((atoms, other), key=lambda one: (len(one.vectors), one.level))
        both = (finer._replace(vectors=one.vectors) for one in (atoms, other))
        before, after = (weights @ costs(X, self.coder.codes(X, one), one) for one in both)
        noise = X.shape[1] * min(finer.level, self.coder.ceiling)
        return float((before - after) / (max(before - noise, _SURPLUS * before) + 1e-300))

    def _savings(self, atoms: Atoms) -> HostArray:
        """Return how much the mean cost of a row would rise without each atom."""
        X, weights = self._batch(3 * len(atoms.vectors))
        codes = self.coder.codes(X, atoms)
        rows, places = np.nonzero(codes.values)
        banned = codes.supports[rows, places]
        before, X = costs(X, codes, atoms)[rows], X[rows]
        rises = costs(X, self.coder.codes(X, atoms, banned), atoms) - before
        return np.bincount(banned, rises * weights[rows], len(atoms.vectors)).astype(float)

    def _grown(self, atoms: Atoms, k: int, share: float) -> Atoms:
        """Add atoms and train all.

        A missing atom shows in costly rows, in quiet ones that need several atoms, or in residuals.
        """
        X, rng, count = self._batch(k)[0], self.run.rng, k - len(atoms.vectors)
        odds = np.ones(len(X))
        if len(atoms.vectors):
            codes = self.coder.codes(X, atoms)
            cost = costs(X, codes, atoms)
            kinds = np.array(
                [cost, (codes.counts > 1) * cost / (np.vecdot(X, X) + 1e-30), codes.left], float
            )
            kinds = kinds**2 + 1e-100
            odds = np.ravel(kinds / kinds.sum(axis=1, keepdims=True))
            X = np.vstack([X, X, X - codes.dense(len(atoms.vectors)) @ atoms.vectors])
        picked = rng.choice(len(X), count, replace=False, p=odds / odds.sum())
        # The jitter parts rows that were drawn twice.
        new = unit_rows(X[picked]) + 1e-3 * rng.standard_normal((len(picked), X.shape[1]))
        return self._trained(
            atoms._replace(vectors=np.vstack([atoms.vectors, unit_rows(new)])), share
        )


def _pruned(atoms: Atoms, savings: HostArray, k: int) -> Atoms:
    """Keep the k atoms that save most."""
    closeness = (atoms.vectors @ atoms.vectors.T) ** 8
    savings, kept, typical = savings.copy(), np.ones(len(savings), bool), np.median(savings)
    for _ in range(len(savings) - k):
        weakest = np.where(kept, savings, np.inf).argmin()
        kept[weakest] = False
        # The nearest atom may have saved little only because this one could stand in for it.
        nearest = np.where(kept, closeness[weakest], -1).argmax()
        savings[nearest] += savings[weakest] + closeness[weakest, nearest] * typical
    return atoms._replace(vectors=atoms.vectors[kept])
