"""FASTA: named sequences of nucleotides or amino acids."""

from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray

SUFFIXES = (".fa", ".fasta", ".fas", ".fna", ".ffn", ".faa")

_NUCLEOTIDE_SHARE = 0.9
"""A file with this share of A, C, G, T, U and N is DNA or RNA. In proteins they are about 30%."""


def read_records(lines: dict[int, str]) -> dict[Any, Any]:
    """Return each record's letters in upper case. An unknown letter is a gap, None.

    In DNA and RNA those are N and the other codes of ambiguity, and in a protein X. So is the "-"
    of an alignment.
    """
    records: dict[str, list[str]] = {}
    name = None
    for number, line in lines.items():
        if line.startswith(">"):
            name = (line[1:].split() or [f"line {number}"])[0]
            if name in records:
                raise ValueError(f"line {number} repeats the name {name!r}")
            records[name] = []
        elif not line.startswith(";"):
            letters = "".join(line.split()).upper()
            if name is None or not letters.replace("-", "A").replace("*", "A").isalpha():
                raise ValueError(
                    f"line {number} ({line[:40]!r}) is neither a name after '>' nor letters "
                    "under one"
                )
            records[name].append(letters)
    texts = {name: "".join(parts) for name, parts in records.items()}
    nucleic = _is_nucleic(list(texts.values()))
    return {name: _with_gaps(characters(text), nucleic) for name, text in texts.items()}


def characters(text: str) -> HostArray:
    """Return a text as an array of its characters."""
    return np.frombuffer(text.encode("utf-32-le"), "<U1")


def _is_nucleic(texts: list[str]) -> bool:
    found = sum(text.count(letter) for text in texts for letter in "ACGTUN")
    return found >= _NUCLEOTIDE_SHARE * sum(len(text) - text.count("-") for text in texts)


def _with_gaps(letters: HostArray, nucleic: bool) -> HostArray:
    unknown = np.isin(letters, list("ACGTU" if nucleic else "X-"), invert=nucleic)
    if unknown.any():
        letters = letters.astype(object)
        letters[unknown] = None
    return letters
