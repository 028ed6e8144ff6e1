"""The recursions along a Markov chain. They are serial and release the GIL.

Step t has the likelihoods `table[index[t]]`, one for each state. A sequence begins wherever
`first` is set, from `start`. Given chains may have zeros, so these work in logarithms.
"""

import math

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.runtime.kernels import kernel


@kernel(fastmath=False)
def predictions(
    table: HostArray,
    index: HostArray,
    first: HostArray,
    start: HostArray,
    transitions: HostArray,
    predicted: HostArray,
) -> HostArray:
    """Return each step's log-likelihood, from a `table` and a `start` of logarithms.

    Unless it is empty, `predicted[t]` gets log P(state | earlier steps). After a step that is
    impossible, the chain goes on as if that step were a gap.
    """
    k, scores = len(start), np.empty(len(index))
    prior, joint, odds = start.copy(), np.empty(k), np.empty(k)
    reverse = transitions.T.copy()
    for t in range(len(index)):
        top = -np.inf
        for j in range(k):
            if first[t]:
                prior[j] = start[j]
            if len(predicted):
                predicted[t, j] = prior[j]
            joint[j] = prior[j] + table[index[t], j]
            top = max(top, joint[j])
        scores[t] = top
        if top == -np.inf:
            joint[:], top = prior, prior.max()
        total = 0.0
        for j in range(k):
            odds[j] = math.exp(joint[j] - top)
            total += odds[j]
        shift = math.log(total)
        scores[t] += shift
        for j in range(k):
            inflow = 0.0
            for i in range(k):
                inflow += odds[i] * reverse[j, i]
            if inflow > 1e-280:
                prior[j] = math.log(inflow) - shift
                continue
            prior[j] = -np.inf  # only states that have underflowed lead here
            for i in range(k):
                if reverse[j, i] > 0:
                    way = joint[i] - top - shift + math.log(reverse[j, i])
                    prior[j] = np.logaddexp(prior[j], way)
    return scores


@kernel(fastmath=False)
def viterbi(
    table: HostArray,
    index: HostArray,
    first: HostArray,
    start: HostArray,
    transitions: HostArray,
    path: HostArray,
) -> float:
    """Put the likeliest states in `path` and return their score, from logarithms."""
    k = len(start)
    came_from = np.zeros((len(index), k), np.int16)
    scores = np.zeros(k)
    previous = np.zeros(k)
    for t in range(len(index)):
        previous, scores = scores, previous
        for j in range(k):
            best = 0
            for i in range(1, k):
                gain = previous[i] - previous[best]
                if (
                    gain > 0
                    if first[t]
                    else previous[i] + transitions[i, j] > previous[best] + transitions[best, j]
                ):
                    best = i
            came_from[t, j] = best
            scores[j] = (
                table[index[t], j]
                + previous[best]
                + (start[j] if first[t] else transitions[best, j])
            )
    last = 0
    for j in range(k):
        last = j if scores[j] > scores[last] else last
    path[-1] = last
    for t in range(len(index) - 1, 0, -1):
        path[t - 1] = came_from[t, path[t]]
    return float(scores[last])


@kernel(fastmath=False)
def walk(
    uniforms: HostArray, first: HostArray, start: HostArray, transitions: HostArray
) -> HostArray:
    """Return a path of states; `start` and the rows of `transitions` are cumulative."""
    states, state = np.empty(len(uniforms), np.int64), 0
    for t in range(len(uniforms)):
        state = min(
            np.searchsorted(start if first[t] else transitions[state], uniforms[t]), len(start) - 1
        )
        states[t] = state
    return states
