"""The Gauss-Newton model of the loss at a point, and its damped minimiser.

The Jacobian J is never formed. For a complete tensor JᵀJ acts through R×R products, so the
conjugate-gradient steps need no pass over the data.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from polyad.algebra.cp import CP
from polyad.algebra.namespace import (
    Array,
    dot,
    epsilon,
    eye,
    inner,
    is_positive,
    namespace,
    quotient,
)
from polyad.algebra.products import definite_inverse, hadamard, pad_rows
from polyad.solvers.base import Problem
from polyad.solvers.layout import Layout
from polyad.tensors.incomplete import IncompleteTensor

Operator = Callable[[Array], Array]

CALL_COST = 6e5
"""The multiplications that BLAS does in the time Python takes to issue a dozen array operations."""


class Step(NamedTuple):
    """A proposed move, the fall in the loss that the model predicts, and what it took."""

    move: Array
    predicted: float
    iterations: int
    work: float = 0.0


class Linearization:
    """Half the squared residual of a complete tensor, in units of `layout.unit`, near `point`."""

    def __init__(self, problem: Problem, layout: Layout, point: Array) -> None:
        xp, tensor, order = layout.xp, problem.tensor, problem.tensor.order
        self.point, self.order = point, order
        gram = point.mT @ point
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

    def step(self, rhs: Array, shift: float, limit: int, restrict: Operator | None) -> Step:
        """Solve (JᵀJ + shift) x = rhs approximately, in at most `limit` products."""
        damped = self.diagonal + shift * eye(rhs.shape[2], rhs)
        conditioned = shift > 1e3 * epsilon(rhs)
        inverse = definite_inverse(damped) if conditioned else self.xp.linalg.inv(damped)
        blocks, rows, rank = rhs.shape
        direct = not restrict and blocks * rank**2 <= 10 * limit and blocks * rank**2 <= 300

        def solve(point: Array, target: Array) -> Step:
            if direct:
                return _direct_step(self._matrix(point, damped), target)
            gramian = self._gramian(point, damped)
            step = conjugate_gradients(gramian, lambda v: v @ inverse, target, limit, restrict)
            cost = 5 * blocks * rank**2 * (point.shape[1] + 4) + CALL_COST
            return step._replace(work=(step.iterations + 2) * cost)

        if restrict or rows <= (rank if direct else 3 * rank):
            return solve(self.point, rhs)
        # Modes are coupled only inside the span of their factors. Outside it the block inverse is
        # exact, so a long mode costs the iteration no more than one of length R.
        basis, triangle = self.xp.linalg.qr(self.point)
        inside = basis.mT @ rhs
        outside = rhs - basis @ inside
        step, rest = solve(triangle, inside), outside @ inverse
        predicted = step.predicted + 0.5 * inner(rest, outside)
        work = step.work + 30 * blocks * rows * rank**2
        return Step(basis @ step.move + rest, predicted, step.iterations, work)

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
        def product(v: Array) -> Array:
            overlap = v.mT @ point
            shifted = _cyclic_shifts(overlap) or [overlap]
            cross = self.pairs[0] * shifted[0]
            for pair, other in zip(self.pairs[1:], shifted[1:], strict=True):
                cross += pair * other
            result = v @ damped
            result += point @ cross
            return result

        return product


class IncompleteLinearization:
    """The same over observed entries, scaled up to what the complete tensor would give."""

    def __init__(self, problem: Problem, layout: Layout, point: Array) -> None:
        assert isinstance(problem.tensor, IncompleteTensor)
        self.tensor = problem.tensor
        self.layout = layout
        self.point = point
        self.factors = layout.factors(point)
        self.gain = 1 / problem.fraction
        self.ones = layout.xp.ones_like(layout.signs)
        residual = self.tensor.minus(CP(self.ones * layout.unit, self.factors))
        self.loss = 0.5 * self.gain * (residual.norm / layout.unit) ** 2
        self.descent = layout.gather(residual.mttkrps(self.factors)) * (self.gain / layout.unit)

    def step(self, rhs: Array, shift: float, limit: int, restrict: Operator | None) -> Step:
        """Solve (JᵀJ + shift) x = rhs, preconditioned by each row's own normal matrix."""
        rank, size = rhs.shape[2], self.tensor.work
        if not restrict and not self.layout.symmetric and sum(self.tensor.shape) * rank <= 300:
            return self._direct(rhs, shift)
        inverse = self.layout.xp.linalg.inv(self._row_grams() + shift * eye(rhs.shape[2], rhs))

        def gramian(v: Array) -> Array:
            change = self.tensor.masked_derivative(self.factors, self.layout.factors(v))
            return self.layout.gather(change.mttkrps(self.factors)) * self.gain + shift * v

        def precondition(v: Array) -> Array:
            return (inverse @ v[..., None])[..., 0]

        step = conjugate_gradients(gramian, precondition, rhs, limit, restrict)
        work = step.iterations * (size * (5 * rank + 30) + 5 * CALL_COST) + 2 * size * rank**2
        return step._replace(work=work)

    def _direct(self, rhs: Array, shift: float) -> Step:
        xp, shape = self.layout.xp, self.tensor.shape
        matrix = self.tensor.gramian(self.factors) * self.gain
        target = xp.concat(self.layout.factors(rhs), axis=0)
        step = _direct_step(matrix + shift * eye(matrix.shape[0], matrix), target)
        ends = itertools.pairwise(itertools.accumulate(shape, initial=0))
        move = self.layout.stack([step.move[start:stop, :] for start, stop in ends])
        work = len(shape) ** 2 * (self.tensor.work * (rhs.shape[2] ** 2 + 20) + 2 * CALL_COST)
        return Step(move, step.predicted, 0, step.work + work)

    def _row_grams(self) -> Array:
        xp = self.layout.xp
        _, rows, rank = self.point.shape
        per_mode = self.tensor.row_grams(self.factors)
        if self.layout.symmetric:
            signs = self.layout.signs[:, None] * self.layout.signs[None, :]
            per_mode = [sum(per_mode[1:], per_mode[0] * signs)]
        padded = [pad_rows(xp.reshape(g, (-1, rank * rank)), rows) for g in per_mode]
        return xp.reshape(xp.stack(padded), (-1, rows, rank, rank)) * self.gain


def linearize(
    problem: Problem, layout: Layout, point: Array
) -> Linearization | IncompleteLinearization:
    """Return the loss, its gradient and its Gauss-Newton model at a point."""
    incomplete = isinstance(problem.tensor, IncompleteTensor)
    return (IncompleteLinearization if incomplete else Linearization)(problem, layout, point)


def _cyclic_shifts(blocks: Array) -> list[Array]:
    """Return the stack rotated by 1, 2, ... places, as views of one array."""
    count = blocks.shape[0]
    if count == 1:
        return []
    twice = namespace(blocks).concat([blocks, blocks[: count - 1, ...]], axis=0)
    return [twice[k : k + count, ...] for k in range(1, count)]


def _direct_step(matrix: Array, rhs: Array) -> Step:
    """Solve a system so small that iterating would cost more in calls than it saves in products."""
    xp = namespace(rhs)
    move = xp.reshape(xp.linalg.solve(matrix, xp.reshape(rhs, (-1,))), rhs.shape)
    return Step(move, 0.5 * abs(inner(move, rhs)), 0, matrix.shape[0] ** 3 + 5 * CALL_COST)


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
        going = is_positive(size - 1e-4 * first)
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
