"""The library's messages name Python's arguments. On the command line they name flags."""

import re

_PHRASES = {
    "Pass result.cp as init": "Save it with -o, and give that file as --init",
    "pass result.cp as init": "save it with -o, and give that file as --init",
    "Pass its model as init to go on from there": "Fit again with --budget 5, or another --seed",
    "with another seed, or from that model": "with another --seed",
    "solver=polyad.solvers.Auto(budget=5)": "--budget 5",
    "A larger budget covers": "polyad certify with a larger --budget covers",
    "n_components='auto'": "-k auto",
    "max_iter or tol": "--max-iter or --tol",
    "nonnegative=True": "--nonnegative",
    "a larger ridge": "a larger --ridge",
    "a smaller bound": "a smaller --bound",
    "or a bound": "or a --bound",
    "pass weights": "give --weights",
    "mask them, or pass": "give them --weights of 0, or use",
    "outliers with validate": "outliers with --validate",
    "need their absorbance": "need their --absorbance",
    "needs absorbance": "needs --absorbance",
    "needs blank": "needs --blank",
    "center or scale": "--center or --scale",
    "center, scale or scatter": "--center, --scale or --scatter",
    "polyad.decompose_parafac2, or ": "",
    "polyad.decompose_block_terms, or ": "",
    "GaussianMixture(covariance_type='auto'), or on the command line ": "",
}

_SETTINGS = re.compile(r"\b(loss|ridge|absent|solver|rank|raman_area)='(\w+)'")
_NAMES = re.compile(r"(?<![\w'\"/-])(sample_mode|max_time|max_error|raman_area|path_length)\b")


def in_shell_words(message: str) -> str:
    """Return a message whose remedies can be carried out with flags."""
    for python, shell in _PHRASES.items():
        message = message.replace(python, shell)
    message = _SETTINGS.sub(lambda found: f"{_flag(found[1])} {found[2]}", message)
    return _NAMES.sub(lambda found: _flag(found[1]), message)


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
