"""Collapsed variational updates of order zero (CVB0; Asuncion, Welling, Smyth and Teh, 2009).

Each nonzero count has a distribution over the topics, its responsibilities. They are proportional
to (topic's count of the word + η) / (topic's count + words · η) · (document's count of the topic +
α), where the counts leave out the word's own occurrence. So a rare word cannot vouch for itself,
which is how plain EM overfits. The loops are serial and release the GIL. Their indices are
unsigned, which lets the compiler vectorise them.
"""

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.runtime.kernels import inner_kernel, kernel

UNIT = 65535
"""Responsibilities are kept as 16-bit multiples of one over this."""

_CACHED = 2**21
"""A table with no more entries stays in cache."""


@inner_kernel
def _fetch(table: HostArray, words: HostArray, begin: int, end: int) -> float:
    """Read a value from each cache line of some words' rows, and return a tiny positive number.

    These loads wait for memory side by side, and those of an update would wait one after another.
    """
    total = np.float32(0)
    for p in range(begin, end if table.size > _CACHED else begin):
        word = np.uint32(words[p])
        for j in range(0, table.shape[1], 16):
            total += table[word, j]
        total += table[word, table.shape[1] - 1]
    return np.float32(1e-30 if total > 0 else 2e-30)  # type: ignore[return-value]


@kernel()
def infer(
    starts: HostArray,
    words: HostArray,
    counts: HostArray,
    topics: HostArray,
    alpha: HostArray,
    steps: int,
    in_documents: HostArray,
    in_topics: HostArray,
    kept: HostArray,
) -> None:
    """Infer each document afresh, under fixed `(words, k)` topics.

    The expected counts go to `in_documents`, of shape `(documents, k)`, and are added to
    `in_topics`, of shape `(words, k)`, unless that is empty. `kept` gets the responsibilities, if
    it has a row for each nonzero. Otherwise it is a workspace for the longest document.
    """
    k, zero, step = len(alpha), np.float32(0), np.float32(1 / UNIT)
    odds, own = np.empty(k, np.float32), np.empty(k, np.float32)
    for d in range(len(starts) - 1):
        first = starts[d] if len(kept) == len(words) else 0
        kept[first : first + starts[d + 1] - starts[d]] = 0
        own[:], span = 0.0, (words, starts[d], starts[d + 1])
        tiny = _fetch(topics, *span) + _fetch(in_topics, *span)
        for number in range(steps):
            # The first step ignores the document, or its first words would decide for the rest.
            heed = np.float32(number > 0)
            for p in range(starts[d], starts[d + 1]):
                word, row = np.uint32(words[p]), np.uint64(first + p - starts[d])
                count, total = np.float32(counts[p]) * step, tiny
                one = min(count, step)
                for j in range(k):
                    others = max(own[j] - one * np.float32(kept[row, j]), zero)
                    odds[j] = topics[word, j] * (heed * others + alpha[j])
                    total += odds[j]
                scale = np.float32(UNIT) / total
                for j in range(k):
                    new = np.int32(odds[j] * scale + np.float32(0.5))
                    own[j] += count * np.float32(np.int32(new - np.int32(kept[row, j])))
                    kept[row, j] = new
        for j in range(k):
            in_documents[d, j] = max(own[j], zero)
        for p in range(starts[d], starts[d + 1] if len(in_topics) else 0):
            word, row = np.uint32(words[p]), np.uint64(first + p - starts[d])
            count = np.float32(counts[p]) * step
            for j in range(k):
                in_topics[word, j] += count * np.float32(kept[row, j])


@kernel()
def sweep(
    starts: HostArray,
    words: HostArray,
    counts: HostArray,
    prior: float,
    scales: HostArray,
    alpha: HostArray,
    in_documents: HostArray,
    in_topics: HostArray,
    kept: HostArray,
    changes: HostArray,
) -> tuple[float, float]:
    """Update each responsibility once, and with it the counts that `infer` has filled.

    `prior` is η, and `scales` has one over each topic's count with its priors. `in_topics` is only
    read. What is to be added to it goes to `changes`, and counts at once.

    Return the expected number of pairs of words in a document that have one topic, and the number
    of all pairs. Each document's are divided by its length, so that long ones do not decide alone.
    """
    k, zero, step, eta = len(alpha), np.float32(0), np.float32(1 / UNIT), np.float32(prior)
    odds, own = np.empty(k, np.float32), np.empty(k, np.float32)
    alike = pairs = 0.0
    for d in range(len(starts) - 1):
        length = with_itself = squares = 0.0
        span = words, starts[d], starts[d + 1]
        tiny = _fetch(in_topics, *span) + _fetch(changes, *span)
        for j in range(k):
            own[j] = in_documents[d, j]
        for p in range(starts[d], starts[d + 1]):
            word, row = np.uint32(words[p]), np.uint64(p)
            count, total = np.float32(counts[p]) * step, tiny
            one = min(count, step)
            for j in range(k):
                itself = one * np.float32(kept[row, j])
                uses = max(in_topics[word, j] + changes[word, j] - itself, zero) + eta
                odds[j] = uses * scales[j] * (max(own[j] - itself, zero) + alpha[j])
                total += odds[j]
            scale, square = np.float32(UNIT) / total, zero
            for j in range(k):
                new = np.int32(odds[j] * scale + np.float32(0.5))
                square += np.float32(new) * np.float32(new)
                change = count * np.float32(np.int32(new - np.int32(kept[row, j])))
                kept[row, j] = new
                own[j] += change
                changes[word, j] += change
            length += counts[p]
            with_itself += float(count * one * square)
        for j in range(k):
            in_documents[d, j] = own[j]
            squares += own[j] * own[j]
        if length > 1:
            alike, pairs = alike + (squares - with_itself) / length, pairs + length - 1
    return alike, pairs


@kernel()
def advance(
    changes: HostArray, momentum: float, steady: float, in_topics: HostArray, ahead: HostArray
) -> tuple[HostArray, float]:
    """Add the parts' `(parts, words, k)` changes to `in_topics`, and clear them.

    `ahead` gets the counts after a `momentum` times that change more, or less of it for counts
    under `steady`. Return each topic's count, and the sum of the sizes of the changes.
    """
    parts, words, k = changes.shape
    zero, pace, small = np.float32(0), np.float32(momentum), np.float32(steady)
    change, totals, moved = np.empty(k, np.float32), np.zeros(k), 0.0
    for word in range(words):
        for j in range(k):
            change[j] = zero
        for part in range(parts):
            for j in range(k):
                change[j] += changes[part, word, j]
                changes[part, word, j] = zero
        for j in range(k):
            in_topics[word, j] += change[j]
            count = max(in_topics[word, j], zero)
            ahead[word, j] = count + pace * change[j] * count / (count + small)
            totals[j] += in_topics[word, j]
            moved += abs(change[j])
    return totals, moved
