"""A small draw of each family of `benchmarks/sweep.py`.

Some families lose some draws (see docs/limits.md). This one holds, so a failure shows a change.
"""

import pytest

from benchmarks.sweep import FAMILIES, lost_draws


@pytest.mark.parametrize("name", FAMILIES)
def test_the_default_call_holds_against_a_plain_reference(name):
    assert list(lost_draws(name, seeds=[3], scale=0.05)) == []
