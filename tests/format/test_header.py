import io
import json
import pickle
import zipfile

import numpy as np
import pytest
import safetensors
from hypothesis import given, settings
from hypothesis import strategies as st
from support import W, build, entry

import inert
from inert.errors import FormatError
from inert.format import header, strict

FIELDS = '"dtype":"F32","shape":[2],"data_offsets":[0,8]'
GOOD = build({"w": entry()})


def nested(depth):
    return build(f'{{"w":{{{FIELDS},"x":{"[" * (depth - 2)}{"]" * (depth - 2)}}}}}')


def zipped(member):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(member, b"..")
    return file.getvalue()


ACCEPTED = {
    "unpadded": GOOD,
    "leading space": build(f' {{"w":{{{FIELDS}}}}}'),
    "pretty": build(json.dumps({"__metadata__": {"a": "}"}, "w": entry()}, indent=2) + "\r\n"),
    "fields reordered": build({"w": dict(reversed(entry().items()))}),
    "unknown field": build({"w": {**entry(), "note": {"a": [1, "b"]}}}),
    "null metadata": build({"__metadata__": None, "w": entry()}),
    "metadata that looks like an entry": build({"w": entry(), "__metadata__": {"dtype": '"x"'}}),
    "escaped metadata key": build(f'{{"\\u005f_metadata__":{{"a":"b"}},"w":{{{FIELDS}}}}}'),
    "name that ends like the metadata key": build(
        {"w": entry(), '"__metadata__': entry("U8", [0], [8, 8])}
    ),
    "out of order": build({"b": entry(offsets=[8, 16]), "w": entry()}, W.tobytes() * 2),
    "empty and scalar": build(
        {"w": entry(), "e": entry("F32", [0, 3], [8, 8]), "s": entry("U8", [], [8, 9])},
        W.tobytes() + b"\7",
    ),
    "odd offset": build(
        {"u": entry("U8", [1], [0, 1]), "w": entry(offsets=[1, 9])}, b"\7" + W.tobytes()
    ),
    "rank at the limit": build({"w": entry(), "e": entry("U8", [0] * 64, [8, 8])}),
    "depth at the limit": nested(128),
}
REFUSED = {
    "empty": (b"", "empty"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "LFS"),
    "html": (b"\xef\xbb\xbf\n<!DOCTYPE HTML>\n<html>", "HTML"),
    "zip": (zipped("archive/data.pkl"), "pickle inert convert"),
    "npz": (zipped("w.npy"), "npz inert convert"),
    **{f"pickle {n}": (pickle.dumps({"w": [1.5]}, n), "pickle") for n in range(6)},
    "gguf": (b"GGUF\3\0\0\0" + bytes(16), "GGUF"),
    "json": (b'{\n  "weight_map": {}}', "JSON"),
    "zeros": (bytes(9000), "zero"),
    "cut in the length": (GOOD[:3], "truncated"),
    "cut in the header": (GOOD[:30], "truncated"),
    "cut in the data": (GOOD[:-3], "truncated 70 67"),
    "trailing bytes": (GOOD + b"x" * 17, "trailing 17"),
    "nul padding": (build(f'{{"w":{{{FIELDS}}}}}\0\0'), "NUL --repair"),
    "header too large": ((100_000_001).to_bytes(8, "little") + b"{", "header 100000000"),
    "duplicate name": (
        build(f'{{"twin":{{{FIELDS}}},"tw\\u0069n":{{{FIELDS}}}}}'),
        "duplicate twin",
    ),
    "duplicate field": (build(f'{{"w":{{{FIELDS},"dtype":"I32"}}}}'), "duplicate dtype"),
    "duplicate metadata": (build('{"__metadata__":{},"__metadata__":{}}', b""), "duplicate"),
    "duplicate metadata key": (build('{"__metadata__":{"k":"1","k":"2"}}', b""), "duplicate 'k'"),
    "metadata number": (build({"__metadata__": {"epoch": 3}, "w": entry()}), "epoch"),
    "metadata as a tensor": (build(f'{{"\\u005f_metadata__":{{{FIELDS}}}}}'), "shape"),
    "hole": (build({"late": entry(offsets=[4, 12])}, bytes(12)), "late hole"),
    "overlap": (
        build({"w": entry(), "second": entry(offsets=[4, 12])}, bytes(12)),
        "second overlap",
    ),
    "wrong size": (build({"bias": entry(shape=[3])}), "bias 12"),
    "unknown dtype": (build({"bias": entry("F128")}), "bias F128"),
    "dtype as an object": (build({"bias": entry({"F32": None})}), "bias dtype"),
    "float offset": (build({"bias": entry(offsets=[0, 8.0])}), "bias"),
    "negative zero": (build('{"bias":{"dtype":"F32","shape":[2],"data_offsets":[-0,8]}}'), "bias"),
    "negative dimension": (build({"bias": entry(shape=[-1, -2])}), "bias"),
    "boolean dimension": (build({"bias": entry(shape=[True, 2])}), "bias"),
    "overflow": (build({"bias": entry("F32", [2**40, 2**40, 0], [0, 0])}, b""), "bias overflow"),
    "half a byte": (build({"bias": entry("F4", [3], [0, 2])}, bytes(2)), "bias whole"),
    "entry as a list": (build({"bias": ["F32", [2], [0, 8]]}), "bias"),
    "missing field": (build({"bias": {"dtype": "F32", "shape": [2]}}), "bias data_offsets"),
    "not utf-8": (build(b'{"\xff":{' + FIELDS.encode() + b"}}"), "UTF-8"),
    "lone surrogate": (build({"\ud800": entry()}), "UTF-8"),
    "not an object": (build("[]", b""), "object"),
    "rank past the limit": (build({"bias": entry("U8", [0] * 65, [0, 0])}, b""), "bias 65 64"),
    "depth past the limit": (nested(129), "128"),
    "very deep": (nested(50_000), "128"),
}


@pytest.mark.parametrize("data", ACCEPTED.values(), ids=ACCEPTED)
def test_accepted(data, path):
    path.write_bytes(data)
    for source in (data, path):
        assert inert.load(source)["w"].tolist() == inert.open(source)["w"].tolist() == [1.5, -2]


@pytest.mark.parametrize(("data", "words"), REFUSED.values(), ids=REFUSED)
def test_refused_with_the_file_and_the_cause(data, words, path):
    path.write_bytes(data)
    with pytest.raises(FormatError) as caught:
        inert.open(path)
    name, _, cause = str(pickle.loads(pickle.dumps(caught.value))).partition(": ")
    assert name == str(path)
    assert [word for word in words.split() if word not in cause] == []


def test_a_header_at_the_size_limit_is_read():
    assert list(inert.open(build(f'{{"w":{{{FIELDS}}}}}'.ljust(100_000_000)))) == ["w"]


def test_a_name_in_an_error_cannot_steer_a_terminal():
    with pytest.raises(FormatError) as caught:
        inert.open(build({"\x1b[2J" + "x" * 9999: entry("nope")}))
    assert str(caught.value).isprintable() and len(str(caught.value)) < 500


@pytest.mark.parametrize("metadata", [None, {}, {"config": json.dumps({"a": "b\\"})}])
def test_usual_headers_skip_the_slow_path(metadata, monkeypatch):
    monkeypatch.setattr(strict, "decode", None)
    data = inert.numpy.save({'layer-0."é"': W, "b": W}, metadata)
    assert inert.open(data).metadata == (metadata or {})


SEED = b'{"__metadata__":{"k":"v\\"","j":"w"},"a":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]},"b":{"dtype":"U8","shape":[0],"data_offsets":[8,8]}}'  # noqa: E501
TOKENS = [b"", b"-", b".0", b"e0", b"null", b"\\u0061", b'"x":1,', b'"k":"v",', b"\xff", b"9" * 20]
TOKENS += [bytes([byte]) for byte in b'{}[]",:\\ \n\0018ab']


@settings(max_examples=3000)
@given(
    st.lists(
        st.tuples(st.integers(0, len(SEED)), st.integers(0, 2), st.sampled_from(TOKENS)),
        min_size=1,
        max_size=2,
    )
)
def test_damaged_headers_get_the_reference_s_verdict(edits):
    raw = SEED
    for at, length, token in edits:
        raw = raw[:at] + token + raw[at + length :]
    if usual := header._decode_usual(raw):
        assert usual == strict.decode(raw, repair=False)
    try:
        expected = dict(safetensors.deserialize(build(raw)))
    except safetensors.SafetensorError:
        expected = None
    try:
        assert dict(inert.deserialize(build(raw))) == expected
    except FormatError as error:
        assert expected is None or "duplicate" in str(error)


def test_a_shape_that_no_array_can_have_is_listed_and_refused_by_name():
    checkpoint = inert.open(build({"vast": entry("U8", [0, 2**64 - 1], [0, 0])}, b""))
    assert checkpoint.info("vast").shape == checkpoint.raw("vast").shape == (0, 2**64 - 1)
    for read in (
        checkpoint.load,
        lambda: checkpoint["vast"],
        lambda: checkpoint.slice("vast")[:, :],
    ):
        with pytest.raises(inert.SafetensorError, match="vast"):
            read()
    assert np.array_equal(inert.load(GOOD)["w"], W)
