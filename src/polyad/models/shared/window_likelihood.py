"""The likelihood of a table of windows of symbols, whose cost does not grow with the data."""

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.models.shared.acceleration import Step


def window_step(table: HostArray) -> Step:
    """Return the EM step, on packed chains, for the shares of all windows of one width.

    The two halves of a window are expanded separately and meet in one matrix product.
    """
    symbols, width = len(table), table.ndim
    before, after = width // 2, width - width // 2
    shares = table.reshape(symbols**before, -1)

    def one(state: HostArray) -> tuple[HostArray, float]:
        k, squares = len(state), state * state + 1e-14
        moves, emits = squares[:, 1 : 1 + k], squares[:, 1 + k :]
        start = moves.sum(axis=1) + moves.sum(axis=0)
        moves, emits = (
            moves / moves.sum(axis=1, keepdims=True),
            (emits / emits.sum(axis=1, keepdims=True)).T,
        )
        pasts, emitted = [start[None] / start.sum()], []
        for _ in range(before):
            emitted.append((pasts[-1][:, None] * emits).reshape(-1, k))
            pasts.append(emitted[-1] @ moves)
        futures, moved = [emits], []
        for _ in range(after - 1):
            moved.append(futures[-1] @ moves.T)
            futures.append((emits[:, None] * moved[-1]).reshape(-1, k))
        chances = pasts[-1] @ futures[-1].T
        ratios = shares / chances
        left, right = ratios @ futures[-1], ratios.T @ pasts[-1]
        by_move, by_symbol = np.zeros((k, k)), np.zeros((symbols, k))
        for past, output in zip(pasts[-2::-1], emitted[::-1], strict=True):
            by_move += output.T @ left
            split = (left @ moves.T).reshape(-1, symbols, k)
            by_symbol += np.einsum("psk,pk->sk", split, past)
            left = np.einsum("psk,sk->pk", split, emits)
        for future, step in zip(futures[-2::-1], moved[::-1], strict=True):
            split = right.reshape(symbols, -1, k)
            by_symbol += np.einsum("sfk,fk->sk", split, step)
            joined = np.einsum("sfk,sk->fk", split, emits)
            by_move += joined.T @ future
            right = joined @ moves
        counts = [0 * start, by_move * moves / (width - 1), ((by_symbol + right) * emits).T / width]
        return np.sqrt(np.column_stack(counts)), float(
            np.vdot(shares, np.log(chances, out=chances))
        ) / width

    def step(states: HostArray) -> tuple[HostArray, HostArray]:
        following, scores = zip(*map(one, states), strict=True)
        return np.stack(following), np.array(scores)

    return step
