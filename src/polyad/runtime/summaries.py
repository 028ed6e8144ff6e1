"""Short summaries, for a terminal and for a page, in which users' text stays text."""

import html
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

Summary = list[tuple[str, str]]
"""Lines of a heading and a sentence."""


def printable(text: object) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def first_few(names: Iterable[str], most: int = 10) -> str:
    """Return a list for a message, cut short where it is long."""
    shown = list(islice(names, most + 1))
    return ", ".join(shown[:most]) + ", ..." * (len(shown) > most)


def abridged(numbers: Iterable[float]) -> str:
    """List some numbers, leaving out the middle of a long list."""
    shown = [f"{number:.4g}" for number in numbers]
    return ", ".join(shown if len(shown) <= 8 else [*shown[:5], "...", *shown[-2:]])


def name_components(components: Sequence[int]) -> str:
    """Return "component 3" or "components 0, 1 and 4", cut short if there are many."""
    names = [str(component) for component in components]
    if len(names) > 12:
        names = [*names[:10], f"{len(names) - 10} more"]
    listed = f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
    return f"component{'s' * (len(names) > 1)} {listed}"


def by_reason(reasons: Mapping[int, str]) -> list[str]:
    """Return "components 0 and 2: reason" for each distinct reason."""
    return [
        f"{name_components([r for r in sorted(reasons) if reasons[r] == reason])}: {reason}"
        for reason in dict.fromkeys(reasons.values())
    ]


def as_text(summary: Summary) -> str:
    """Return aligned, wrapped lines."""
    lines = (f"{heading + ':':<11} {printable(text)}" for heading, text in summary)
    return "\n".join(textwrap.fill(line, 96, subsequent_indent=" " * 12) for line in lines)


def as_html(summary: Summary) -> str:
    """Return a table of two columns."""
    cell = 'style="text-align:left;vertical-align:top"'
    rows = (
        f"<tr><th {cell}>{html.escape(heading)}</th><td {cell}>{html.escape(text)}</td></tr>"
        for heading, text in summary
    )
    return f'<table class="summary">{"".join(rows)}</table>'
