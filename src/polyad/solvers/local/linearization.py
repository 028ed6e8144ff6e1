"""The Gauss-Newton model of the loss at a point, and its damped minimiser.

The Jacobian J is never formed. For a complete tensor JᵀJ acts through R×R products, so the
conjugate-gradient steps need no pass over the data.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from polyad.algebra.namespace import (
    Array,
    conj,
    dot,
    epsilon,
    eye,
    inner,
    is_complex,
    is_positive,
    namespace,
    quotient,
)
from polyad.algebra.products import definite_inverse, hadamard
from polyad.solvers.base import CALL_COST, Operator, Problem
from polyad.solvers.layout import Layout
from polyad.tensors.weights import rows_times

_DIRECT_SIZE = 200
"""A system is factorised up to this many unknowns."""

_CONDITIONED = 1e3
"""A shift of this many roundings makes a matrix safe to invert by halves."""

_LONG_MODE = 3
"""From this many rows a term, a QR factorisation costs less than the products it shortens."""

_TWO_DIGITS = 1e-4
"""The fall in the squared residual at which conjugate gradients stop. Damping spoils the rest."""


class Step(NamedTuple):
    """A proposed move, the fall in the loss that the model predicts, and what it took."""

    move: Array
    predicted: float
    iterations: int
    work: float = 0.0


Solve = Callable[[Array], Step]
"""Maps a downhill gradient to the damped Gauss-Newton step."""


class Linearization:
    """Half the squared residual of a complete tensor, in units of `layout.unit`, near `point`."""

    def __init__(self, problem: Problem, layout: Layout, point: Array) -> None:
        xp, tensor, order = layout.xp, problem.tensor, problem.tensor.order
        self.point, self.order = point, order
        gram = point.mT @ conj(point)
        if layout.symmetric:
            block, signs = point[0, ...], layout.signs
            products = tensor.mttkrp([block] * order, 0)[None, ...] * (order * signs)
            pair = hadamard([order * signs[:, None] * signs[None, None, :]] + [gram] * (order - 2))
            self.pairs = [(order - 1) * pair]
            self.diagonal = pair * gram
        else:
            products = layout.stack(tensor.mttkrps(layout.factors(point)))
            # Entry j of shifted[k] is the Gram matrix of mode j + k + 1, counted cyclically.
            shifted = _cyclic_shifts(gram)
            self.pairs = [hadamard(shifted, k) for k in range(order - 1)]
            self.diagonal = self.pairs[0] * shifted[0]
        products = products / layout.unit
        self.descent = products - point @ self.diagonal
        total = (tensor.magnitude / layout.unit) ** 2
        self.loss = 0.5 * (total - inner(products + self.descent, point) / order)
        self.xp = xp

    def solver(self, shift: float, limit: int, restrict: Operator | None) -> Solve:
        """Return a function that solves (JᵀJ + shift) x = rhs, in at most `limit` products."""
        point, (blocks, rows, rank) = self.point, self.point.shape
        damped = self.diagonal + shift * eye(rank, point)
        conditioned = shift > _CONDITIONED * epsilon(point)
        inverse = definite_inverse(damped) if conditioned else self.xp.linalg.inv(damped)
        small = blocks * rank**2 <= _DIRECT_SIZE
        direct = small and not restrict and not is_complex(point)

        def solver_at(point: Array) -> Solve:
            if direct:
                return _DirectSolve(self._matrix(point, damped))
            gramian = self._gramian(point, damped)
            cost = 5 * blocks * rank**2 * (point.shape[1] + 4) + CALL_COST

            def iterate(rhs: Array) -> Step:
                step = conjugate_gradients(gramian, lambda v: v @ inverse, rhs, limit, restrict)
                return step._replace(work=(step.iterations + 2) * cost)

            return iterate

        if restrict or rows <= (rank if direct else _LONG_MODE * rank):
            return solver_at(point)
        # Modes are coupled only inside the span of their factors. Outside it the block inverse is
        # exact, so a long mode costs the iteration no more than one of length R.
        basis, triangle = self.xp.linalg.qr(point)
        solve_inside = solver_at(triangle)

        def solve(rhs: Array) -> Step:
            inside = conj(basis).mT @ rhs
            outside = rhs - basis @ inside
            step, rest = solve_inside(inside), outside @ inverse
            predicted = step.predicted + 0.5 * inner(rest, outside)
            work = step.work + 30 * blocks * rows * rank**2
            return Step(basis @ step.move + rest, predicted, step.iterations, work)

        return solve

    def _matrix(self, point: Array, damped: Array) -> Array:
        """Return the operator of `_gramian` as a matrix, indexed by block, row and term."""
        xp = self.xp
        blocks, rows, rank = point.shape
        by_shift = xp.stack([0 * damped, *self.pairs] if blocks > 1 else self.pairs, axis=1)
        twice = xp.concat([by_shift, by_shift], axis=1)
        pairs = xp.stack([twice[a, blocks - a : 2 * blocks - a, ...] for a in range(blocks)])
        pairs = xp.permute_dims(pairs, (0, 2, 1, 3))
        right = pairs[:, :, :, None, :] * xp.permute_dims(point, (2, 0, 1))[None, :, :, :, None]
        matrix = point[:, :, None, None, None, :] * right[:, None, ...]
        for block in range(blocks):
            matrix[block, :, :, block, :, :] += (
                eye(rows, point)[:, None, :, None] * damped[block, ...][None, :, None, :]
            )
        return xp.reshape(matrix, (blocks * rows * rank, -1))

    def _gramian(self, point: Array, damped: Array) -> Operator:
        conjugate = conj(point)

        def product(v: Array) -> Array:
            overlap = v.mT @ conjugate
            shifted = _cyclic_shifts(overlap) or [overlap]
            cross = self.pairs[0] * shifted[0]
            for pair, other in zip(self.pairs[1:], shifted[1:], strict=True):
                cross += pair * other
            result = v @ damped
            result += point @ cross
            return result

        return product


class WeightedLinearization:
    """The same under weights, scaled to what a complete tensor with weights of 1 would give."""

    def __init__(self, problem: Problem, layout: Layout, point: Array) -> None:
        tensor = problem.tensor
        self.weights, self.layout = tensor.weights, layout
        self.factors = factors = layout.factors(point)
        self.gain = 1 / problem.fraction
        self.normals = [normal * self.gain for normal in self.weights.row_grams(factors)]
        products = [product * (self.gain / layout.unit) for product in tensor.mttkrps(factors)]
        descents = [
            product - rows_times(factor, normal)
            for product, factor, normal in zip(products, factors, self.normals, strict=True)
        ]
        self.descent = layout.gather(descents)
        self.loss = 0.5 * (problem.rank - inner(products[0] + descents[0], factors[0]))

    def solver(self, shift: float, limit: int, restrict: Operator | None) -> Solve:
        """Return a solver of (JᵀWJ + shift) x = rhs, preconditioned by each row's normal matrix."""
        layout, rank, size = self.layout, self.descent.shape[2], self.weights.work
        small = not restrict and not layout.symmetric and sum(layout.shape) * rank <= _DIRECT_SIZE
        direct = small and not is_complex(self.descent)
        if direct and (matrix := self.weights.matrix(self.factors)) is not None:
            return self._direct(matrix * self.gain + shift * eye(matrix.shape[0], matrix))
        identity = eye(rank, self.descent)
        inverses = [layout.xp.linalg.inv(block + shift * identity) for block in self._blocks()]
        unscaled = self.weights.gramian(self.factors)

        def gramian(v: Array) -> Array:
            return layout.gather(unscaled(layout.factors(v))) * self.gain + shift * v

        def precondition(v: Array) -> Array:
            return layout.stack(list(map(rows_times, layout.blocks(v), inverses)))

        def solve(rhs: Array) -> Step:
            step = conjugate_gradients(gramian, precondition, rhs, limit, restrict)
            work = step.iterations * (size * (5 * rank + 30) + 5 * CALL_COST) + 2 * size * rank**2
            return step._replace(work=work)

        return solve

    def _direct(self, matrix: Array) -> Solve:
        layout, solve_flat, rank = self.layout, _DirectSolve(matrix), self.descent.shape[2]
        ends = list(itertools.pairwise(itertools.accumulate(layout.shape, initial=0)))
        work = len(ends) ** 2 * (self.weights.work * (rank**2 + 20) + 2 * CALL_COST)

        def solve(rhs: Array) -> Step:
            step = solve_flat(layout.xp.concat(layout.factors(rhs), axis=0))
            move = layout.stack([step.move[start:stop, :] for start, stop in ends])
            return Step(move, step.predicted, 0, step.work + work)

        return solve

    def _blocks(self) -> list[Array]:
        """Return the normal matrices of each block of the layout."""
        if not self.layout.symmetric:
            return self.normals
        signs = self.layout.signs[:, None] * self.layout.signs[None, :]
        return [sum(self.normals[1:], self.normals[0] * signs)]


def linearize(
    problem: Problem, layout: Layout, point: Array
) -> Linearization | WeightedLinearization:
    """Return the loss, its gradient and its Gauss-Newton model at a point."""
    kind = WeightedLinearization if problem.tensor.is_weighted else Linearization
    return kind(problem, layout, point)


def _cyclic_shifts(blocks: Array) -> list[Array]:
    """Return the stack rotated by 1, 2, ... places, as views of one array."""
    count = blocks.shape[0]
    if count == 1:
        return []
    twice = namespace(blocks).concat([blocks, blocks[: count - 1, ...]], axis=0)
    return [twice[k : k + count, ...] for k in range(1, count)]


class _DirectSolve:
    """A system so small that iterating would cost more in calls than it saves in products."""

    def __init__(self, matrix: Array) -> None:
        self.matrix, self.inverse, self.is_used = matrix, None, False

    def __call__(self, rhs: Array) -> Step:
        xp = namespace(rhs)
        flat, work = xp.reshape(rhs, (-1,)), 5 * CALL_COST
        if self.inverse is None:
            work += self.matrix.shape[0] ** 3
            self.inverse = xp.linalg.inv(self.matrix) if self.is_used else None
        move = xp.linalg.solve(self.matrix, flat) if self.inverse is None else self.inverse @ flat
        self.is_used = True  # a system that is used twice will be used often
        return Step(xp.reshape(move, rhs.shape), 0.5 * abs(inner(move, flat)), 0, work)


def conjugate_gradients(
    matrix: Operator, precondition: Operator, rhs: Array, limit: int, restrict: Operator | None
) -> Step:
    """Minimise x·Ax/2 - rhs·x over the range of the projection `restrict`, to two digits."""
    project = restrict or (lambda v: v)
    rhs = project(rhs)
    solution, residual = 0 * rhs, rhs
    direction = project(precondition(residual))
    size = first = dot(residual, direction)
    predicted = iterations = 0 * size
    for _ in range(limit):
        going = is_positive(size - _TWO_DIGITS * first)
        if isinstance(going, float) and not going:
            break  # a device is not asked: it goes on, with steps of length 0
        image = project(matrix(direction))
        length = going * quotient(size, dot(direction, image))
        solution += length * direction
        residual = residual - length * image
        predicted, iterations = predicted + 0.5 * length * size, iterations + going
        preconditioned = project(precondition(residual))
        size, previous = dot(residual, preconditioned), size
        direction = preconditioned + (going * quotient(size, previous)) * direction
    return Step(solution, float(predicted), round(float(iterations)))
