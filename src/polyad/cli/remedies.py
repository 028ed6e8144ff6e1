"""The library's messages name Python's arguments. On the command line they name flags.

A message shows that a word is an argument by an underscore, as in max_time; by a value, as in
loss='huber'; or else by backticks. Where Python takes another way, it gives both, as in
"polyad.decompose_parafac2, or --model parafac2".
"""

import re

from polyad.cli.declarations import DECLARED
from polyad.cli.flags import spelled

_FLAGS = {
    name: flag for command in reversed(DECLARED.values()) for name, flag in command.flags.items()
}

_PYTHONS_WAY = re.compile(r"\S*polyad\.\S+, or (?=--)")
_WORD = re.compile(r"(?<![\w'\"/\\.-])(`?)(\w+)\1(?:=('?)(\w+)\3)?(?![\w/\\]|\.\w)")
"""A word with its value, unless it is in quotation marks or in the name of a file."""


def in_shell_words(message: str) -> str:
    """Return a message whose remedies can be carried out with flags."""
    return _WORD.sub(_as_flag, _PYTHONS_WAY.sub("", message))


def _as_flag(found: re.Match[str]) -> str:
    backtick, name, _, value = found.groups()
    if (flag := _FLAGS.get(name)) is None:
        return found[0]
    # Only a value that the help offers tells a setting from a user's label, such as time=3.
    offered = re.findall(r"\w+", f"{flag.help} {flag.metavar}") if flag.metavar else ["True"]
    if not (backtick or "_" in name or value in offered):
        return found[0]
    typed = flag.spellings[0] if flag.spellings else spelled(name)
    return f"{typed} {value}" if value and flag.metavar else typed
