"""One test for each kind of fault that fuzzing found."""

import io

import pytest

from inert.pickles.machine import interpret

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("written", "text"),
    [
        (r"a\)", r"a\)"),
        (r"\u0041", r"\u0041"),
        (r"\N{DOLLAR SIGN}", r"\N{DOLLAR SIGN}"),
        (r"\x41\n", "A\n"),
    ],
)
def test_python_2_strings_know_only_their_own_escapes(written, text):
    data = f"S'{written}'\n.".encode()
    assert interpret(io.BytesIO(data), len(data)).value == text
