"""The library's messages name Python's arguments. On the command line they name flags.

A message shows that a word is an argument by an underscore, as in max_time; by a value, as in
loss='huber'; or else by backticks. Where Python takes another way, it gives both, as in
"polyad.decompose_parafac2, or --model parafac2".
"""

import re

from polyad.cli.declarations import DECLARED
from polyad.cli.flags import Option, spelled

_FLAGS = {
    name: flag for command in reversed(DECLARED.values()) for name, flag in command.flags.items()
}

_PYTHONS_WAY = re.compile(r"\S*polyad\.\S+, or (?=--)")
_WORD = re.compile(r"(?<![\w'\"/\\.-])(`?)(\w+)\1(?:=('?)(\w+)\3)?(?![\w/\\-]|\.\w)")
"""A word with its value, unless it is in quotation marks or in the name of a file."""


def in_shell_words(message: str) -> str:
    """Return a message whose remedies can be carried out with flags."""
    return _WORD.sub(_as_flag, _PYTHONS_WAY.sub("", message))


def _as_flag(found: re.Match[str]) -> str:
    backtick, name, _, value = found.groups()
    if (flag := _FLAGS.get(name)) is None:
        return found[0]
    if not (backtick or "_" in name or value in _offered(flag)):
        return found[0]
    typed = flag.spellings[0] if flag.spellings else spelled(name)
    return f"{typed} {value}" if value and flag.metavar else typed


def _offered(flag: Option) -> list[str]:
    """Return the words that a flag takes. They tell a setting from a label, such as case=2."""
    if flag.metavar is None:
        return ["True"]
    return re.findall(r"\b[a-z]\w{2,}", flag.metavar if "|" in flag.metavar else flag.help)
