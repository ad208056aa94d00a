"""The quick reading of a header's metadata agrees with the careful one, whatever its text."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import W, build, entry

import inert
import inert.numpy
from inert.errors import FormatError
from inert.format import strict

texts = st.lists(st.sampled_from([*'{}"\\:, é\n', "__metadata__", "null"]), max_size=5).map("".join)


@settings(max_examples=500)
@given(st.lists(st.tuples(texts, texts), max_size=4), texts, st.booleans(), st.booleans())
def test_any_spelling_is_read_and_a_repeated_key_is_refused(pairs, name, first, ascii_only):
    def spell(value):
        return json.dumps(value, ensure_ascii=ascii_only)

    metadata = ",".join(f"{spell(key)}:{spell(value)}" for key, value in pairs)
    parts = [f'"__metadata__":{{{metadata}}}', f"{spell('w' + name)}:{spell(entry())}"]
    data = build("{" + ",".join(parts if first else parts[::-1]) + "}")
    if len(dict(pairs)) < len(pairs):
        with pytest.raises(FormatError, match="duplicate key"):
            inert.open(data)
    else:
        checkpoint = inert.open(data)
        assert (checkpoint.metadata, list(checkpoint)) == (dict(pairs), ["w" + name])


@given(st.dictionaries(texts, texts | texts.map(lambda text: json.dumps({"a": text}))))
def test_what_inert_writes_skips_the_slow_path(metadata):
    data = inert.numpy.save({"w": W}, metadata)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(strict, "decode")
        assert inert.open(data).metadata == metadata


def test_deep_nesting_beside_metadata_is_refused():
    deep = "[" * 100_000 + "]" * 100_000
    with pytest.raises(FormatError, match="nests deeper"):
        inert.open(build(f'{{"__metadata__":{{"a":"}}"}},"w":{deep}}}'))
