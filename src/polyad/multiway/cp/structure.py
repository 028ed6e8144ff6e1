"""Check what a call asks of the factors, and state it as constraints."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.cp import CP, as_cp
from polyad.algebra.namespace import cast, is_complex, namespace
from polyad.algebra.products import random_factors
from polyad.inputs.checked import Input
from polyad.inputs.matching import modes_among, places, without_positions
from polyad.inputs.modes import check_modes, modes_of
from polyad.solvers.base import Constraint, Run, symmetry_fault
from polyad.solvers.constraints import Bounded, Fixed, Nonnegative, Tied, Unimodal
from polyad.tensors.labelled import Axis

TUNED_SHAPES = ("smooth", "sparse")
"""These have a strength, and say nothing of signs."""

_SHAPES = ("nonnegative", "unimodal", "simplex", *TUNED_SHAPES)

_SEED_WEIGHT = 1e-3
"""A term of `init` with weight 0 gets this share of an even one, since at 0 it has no gradient."""

Groups = tuple[tuple[int, ...], ...]


def check_groups(symmetric: Any, axes: Sequence[Axis]) -> bool | list[list[int]]:
    """Return True, False, or lists of the modes that share a factor."""
    if isinstance(symmetric, bool | np.bool_):
        return bool(symmetric)
    is_list = isinstance(symmetric, Sequence) and not isinstance(symmetric, str)
    if not is_list or any(isinstance(g, str) or not isinstance(g, Iterable) for g in symmetric):
        raise TypeError(
            f"symmetric must be True or False, or list groups of modes such as [(0, 1)], not "
            f"{symmetric!r}"
        )
    return [check_modes(group, axes, "symmetric") for group in symmetric]


class Structure(NamedTuple):
    """What the factors must obey, with modes as numbers. These are options of `decompose` too."""

    symmetric: bool | Groups
    nonnegative: tuple[int, ...]
    constraints: dict[int, str] | None
    fixed_modes: tuple[int, ...]
    bound: float | None

    @property
    def groups(self) -> Groups:
        """The groups of modes that share a factor, unless all of them do."""
        return () if isinstance(self.symmetric, bool) else self.symmetric

    def modes_that_are(self, shape: str) -> tuple[int, ...]:
        """Return the modes to which `constraints` gives a shape."""
        return tuple(mode for mode, given in (self.constraints or {}).items() if given == shape)

    def as_constraints(self, data: Input) -> tuple[Constraint, ...]:
        """Return the constraints on a model of `data.tensor`.

        A simplex needs none of its own: nonnegative columns are scaled to it at the end.
        """
        peaked = self.modes_that_are("unimodal")
        constraints: list[Constraint] = [Nonnegative(self.nonnegative)] if self.nonnegative else []
        constraints += [Unimodal(peaked)] if peaked else []
        constraints += [Tied(group) for group in self.groups]
        constraints += [Fixed(self.fixed_modes)] if self.fixed_modes else []
        if self.bound:
            constraints.append(Bounded(radius=self.bound / data.scale ** (1 / len(data.shape))))
        return tuple(constraints)


def check_structure(
    data: Input,
    symmetric: bool | list[list[int]],
    nonnegative: Any,
    constraints: Any,
    fixed_modes: Sequence[int],
    bound: float | None,
) -> Structure:
    """Check the constraints against the tensor and against each other."""
    axes, order = data.axes, len(data.shape)
    if isinstance(nonnegative, bool | np.bool_):
        nonnegative = range(order * bool(nonnegative))
    shapes = _check_shapes(constraints, axes)
    positive = {*modes_of(nonnegative, axes, "nonnegative")}
    positive |= {mode for mode, shape in shapes.items() if shape not in TUNED_SHAPES}
    fixed = modes_of(fixed_modes, axes, "fixed_modes")
    if is_complex(data.tensor.prototype) and (positive or symmetric):
        raise ValueError("a complex tensor cannot go with symmetric, nonnegative or constraints")
    groups = _check_symmetry(data, symmetric)
    for group in groups:
        if set(group) & set(fixed) or len({(j in positive, shapes.get(j)) for j in group}) > 1:
            raise ValueError(
                f"symmetric ties the modes {group}, so it cannot go with fixed_modes among them, "
                "or with nonnegative or constraints for only some of them"
            )
    peaked = [mode for mode, shape in shapes.items() if shape == "unimodal"]
    if peaked and (groups or bound or set(peaked) & set(fixed)):
        raise ValueError("a unimodal mode cannot be fixed, or go with symmetric or bound")
    is_whole = groups == (tuple(range(order)),)
    tied = is_whole if is_whole or not groups else groups
    return Structure(tied, tuple(sorted(positive)), shapes or None, fixed, bound)


def _check_shapes(constraints: Any, axes: Sequence[Axis]) -> dict[int, str]:
    if not isinstance(constraints, Mapping | None):
        raise TypeError(
            f"constraints must map modes to shapes, such as {{1: 'unimodal'}}, not {constraints!r}"
        )
    shapes: dict[int, str] = {}
    for given, shape in (constraints or {}).items():
        if not isinstance(shape, str) or shape not in _SHAPES:
            raise ValueError(
                f"the constraint of mode {given!r} must be in {_SHAPES}, not {shape!r}"
            )
        (mode,) = modes_of([given], axes, "constraints")
        if shapes.setdefault(mode, shape) != shape:
            raise ValueError(f"constraints names mode {mode} twice")
    return dict(sorted(shapes.items()))


def _check_symmetry(data: Input, symmetric: bool | list[list[int]]) -> Groups:
    given = [range(len(data.shape))] if symmetric is True else symmetric or []
    groups = tuple(sorted(modes_of(group, data.axes, "symmetric") for group in given))
    modes = [mode for group in groups for mode in group]
    if len(set(modes)) < len(modes) or any(len(group) < 2 for group in groups):
        raise ValueError(f"symmetric={symmetric} needs groups of two or more modes, none in two")
    for group in groups:
        lengths = tuple(data.shape[mode] for mode in group)
        uneven = f"its modes differ in length: {lengths}" if len(set(lengths)) > 1 else None
        if fault := uneven or symmetry_fault(data.tensor, group):
            where = "" if symmetric is True else f" in the modes {group}"
            raise ValueError(
                f"symmetric needs a symmetric tensor{where}, but {fault}; average the tensor over "
                "the orders of those modes, or leave the option out"
            )
    return groups


def _on_slices(cp: CP, init: Any, data: Input, fixed: Sequence[int]) -> CP:
    """Match a start to the tensor's modes and labels. A slice that it lacks starts from 0."""
    own = without_positions(getattr(init, "axes", ()), getattr(init, "_selections", ()))
    own = own or data.axes
    if not len(cp.factors) == len(own) == len(data.axes):
        return cp
    factors = list(cp.factors)
    modes = modes_among(own, data.axes, "init")
    for factor, axis, mode in zip(cp.factors, own, modes, strict=True):
        labels = None if own is data.axes else axis.labels
        found = places(labels, len(factor), data.axes, data.selections, mode)
        if mode in fixed and found.min() < 0:
            name, label = data.axes[mode].name, data.axes[mode].label(int(found.argmin()))
            raise ValueError(f"{name} is fixed, but init has no row for {label}")
        factors[mode] = np.where(found[:, None] < 0, 0, factor[found])
    return CP(cp.weights, factors)


def check_init(init: Any, data: Input, rank: int, structure: Structure, run: Run) -> CP | None:
    """Return the caller's start as a model of `data.tensor`, from which a descent can move."""
    fixed = structure.fixed_modes
    if init is None:
        if fixed:
            raise ValueError("fixed_modes needs init, the model whose factors are kept")
        return None
    given = _on_slices(as_cp(init, "init", unknown=0.0), init, data, fixed)
    if (given.shape, given.rank) != (data.shape, rank):
        raise ValueError(
            f"init has shape {given.shape} and rank {given.rank}, but the tensor has shape "
            f"{data.shape} and the rank is {rank}"
        )
    if is_complex(given.factors[0]) and not is_complex(data.tensor.prototype):
        raise TypeError("init is complex, but the tensor holds real numbers")
    weights, factors = data.narrowed(given)
    xp = namespace(weights)
    fresh = random_factors(data.tensor.shape, rank, run.rng, weights)
    for mode, factor in enumerate(factors):  # a zero column has no gradient to leave by
        empty = xp.all(factor == 0, axis=0)
        if mode in fixed and xp.any(empty):
            raise ValueError(f"mode {mode} is fixed, but a column of init is zero there")
        if mode in fixed and mode in structure.nonnegative and xp.any(factor < 0):
            raise ValueError(f"mode {mode} is fixed and nonnegative, but init has negative entries")
        factors[mode] = factor + cast(empty, factor.dtype) * xp.abs(fresh[mode])
    seed = _SEED_WEIGHT * data.tensor.magnitude / rank
    weights = weights + cast(weights == 0, weights.dtype) * seed
    if structure.symmetric is not True:
        return CP(weights, factors)
    for factor in factors[1:]:
        overlaps = xp.vecdot(factor, factors[0], axis=-2)
        weights = weights * xp.copysign(xp.ones_like(weights), overlaps)
    return CP(weights, factors[:1] * len(factors))
