"""The likelihood of a table of windows of symbols, whose cost does not grow with the data.

A chain is held as the statistics of `baum_welch`.
"""

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.latent.acceleration import Step


class _Expansion:
    """A chain's chances of all first halves and second halves of a window, by state."""

    def __init__(self, state: HostArray, width: int) -> None:
        k = len(state)
        moves, emits = state[:, 1 : 1 + k] + 1e-14, state[:, 2 + k :] + 1e-14
        start = moves.sum(axis=1) + moves.sum(axis=0)
        self.moves = moves / moves.sum(axis=1, keepdims=True)
        self.emits = (emits / emits.sum(axis=1, keepdims=True)).T
        self.pasts, self.emitted = [start[None] / start.sum()], []
        for _ in range(width // 2):
            self.emitted.append((self.pasts[-1][:, None] * self.emits).reshape(-1, k))
            self.pasts.append(self.emitted[-1] @ self.moves)
        self.futures, self.moved = [self.emits], []
        for _ in range((width - 1) // 2):
            self.moved.append(self.futures[-1] @ self.moves.T)
            self.futures.append((self.emits[:, None] * self.moved[-1]).reshape(-1, k))
        self.chances = self.pasts[-1] @ self.futures[-1].T

    def counts(self, ratios: HostArray) -> tuple[HostArray, HostArray]:
        """Return the expected transitions and emissions, by differentiating in reverse."""
        moves, emits = self.moves, self.emits
        symbols, k = emits.shape
        left, right = ratios @ self.futures[-1], ratios.T @ self.pasts[-1]
        by_move, by_symbol = np.zeros((k, k)), np.zeros((symbols, k))
        for past, emitted in zip(self.pasts[-2::-1], self.emitted[::-1], strict=True):
            by_move += emitted.T @ left
            split = (left @ moves.T).reshape(-1, symbols, k)
            by_symbol += np.einsum("psk,pk->sk", split, past)
            left = np.einsum("psk,sk->pk", split, emits)
        for future, moved in zip(self.futures[-2::-1], self.moved[::-1], strict=True):
            split = right.reshape(symbols, -1, k)
            by_symbol += np.einsum("sfk,fk->sk", split, moved)
            joined = np.einsum("sfk,sk->fk", split, emits)
            by_move += joined.T @ future
            right = joined @ moves
        return by_move * moves, ((by_symbol + right) * emits).T


def window_chances(state: HostArray, width: int) -> HostArray:
    """Return the probability of every window under a chain, in lexicographic order."""
    return np.asarray(_Expansion(state, width).chances)


def window_step(table: HostArray) -> Step:
    """Return the EM step for the shares of all windows of one width."""
    width = table.ndim
    shares = table.reshape(len(table) ** (width // 2), -1)

    def step(states: HostArray) -> tuple[HostArray, HostArray]:
        following = np.zeros_like(states)
        scores = np.zeros(len(states))
        for i, state in enumerate(states):
            expansion = _Expansion(state, width)
            moves, emissions = expansion.counts(shares / expansion.chances)
            counts = [moves / (width - 1), emissions.sum(axis=1) / width, emissions / width]
            following[i, :, 1:] = np.column_stack(counts)
            scores[i] = np.vdot(shares, np.log(expansion.chances)) / width
        return following, scores

    return step
