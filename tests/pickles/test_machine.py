"""The interpreter against the standard library's unpickler."""

import io
import pickle
import pickletools
import random
from collections import OrderedDict

import pytest

from inert.pickles import machine
from inert.pickles.data import Global, Record, Span, as_bytes, entries, maker_of

PROTOCOLS = range(6)


def run(data):
    return machine.interpret(io.BytesIO(data), len(data))


def plain(value):
    if maker_of(value) in ("_codecs.encode", "builtins.bytes"):
        return as_bytes(value)
    if isinstance(value, Record):
        return {plain(key): plain(item) for key, item in entries(value)}
    return type(value)(map(plain, value)) if isinstance(value, list | tuple) else value


def some_value(rng, depth=0):
    scalars = [
        rng.choice([None, True, False, 1.5, -1e300, float("inf")]),
        rng.randrange(-(2 ** rng.choice([4, 9, 17, 33, 70, 3000])), 2 ** rng.choice([4, 17, 70])),
        "".join(rng.choices("a\\'\"\n\0é\u20ac\U0001f600\ud800", k=rng.choice([0, 3, 300]))),
        rng.randbytes(rng.choice([0, 3, 300])),
    ]
    if depth > 3 or rng.random() < 0.3:
        return rng.choice(scalars)
    items = [some_value(rng, depth + 1) for _ in range(rng.randrange(6))]
    return rng.choice([items, tuple(items), items * 2, dict(zip(scalars, items, strict=False))])


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_plain_data_is_what_pickle_loads(protocol):
    rng = random.Random(protocol)
    for _ in range(60):
        value = some_value(rng)
        result = run(pickle.dumps(value, protocol))
        assert result.error is None
        assert plain(result.value) == value


def test_every_opcode_is_known():
    assert {op.code.encode("latin1") for op in pickletools.opcodes} == {*machine._STEPS, b"."}


@pytest.mark.parametrize(
    "data",
    [
        b"S'a\\n\\x41'\n.",
        b'S"it\'s"\n.',
        b"U\x02hi.",
        b"T\x02\0\0\0hi.",
        b"L12L\n.",
        b"I01\n.",
        b"(K\x012K\x020t.",
        b"K\x01(K\x021.",
        b"K\x01(0.",
        b"(K\x01K\x02d.",
    ],
)
def test_opcodes_that_python_3_does_not_write(data):
    value, expected = plain(run(data).value), pickle.loads(data)
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("data", "names"),
    [
        (b"cmod\nfn\n(K\x01tR.", [("mod", "fn")]),
        (b"(K\x01imod\nfn\n.", [("mod", "fn")]),
        (b"(cmod\nfn\nK\x01o.", [("mod", "fn")]),
        (b"\x8c\x03mod\x940\x8c\x01x0h\0\x8c\x02fn\x93K\x01\x85\x81.", [("mod", "fn")]),
        (b"\x82\x07K\x01\x85R.", [("<copyreg extension>", "7")]),
        (b"ca\nb\n)R\x8c\x02fn\x93K\x01\x85R.", [("a", "b"), (machine.COMPUTED, "fn")]),
    ],
)
def test_a_call_becomes_a_record(data, names):
    result = run(data)
    assert result.imports == [Global(*name) for name in names]
    assert (result.value.maker, result.value.args) == (result.imports[-1], (1,))


def test_python_2_ordered_dict_has_pairs():
    data = b"ccollections\nOrderedDict\n]](U\x01aK\x01ea\x85R."
    assert plain(run(data).value) == pickle.loads(data) == OrderedDict(a=1)


@pytest.mark.parametrize("protocol", range(1, 6))
def test_long_strings_stay_in_the_file(protocol):
    value = bytes(range(256)) * 200
    data = pickle.dumps(value, protocol)
    span = as_bytes(run(data).value)
    assert isinstance(span, Span)
    stored = data[span.offset : span.offset + span.size]
    assert (stored.decode().encode("latin1") if span.text else stored) == value


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_cut_is_an_error(protocol):
    data = pickle.dumps(OrderedDict(a=[1, 2.5, "x", b"y", 2**70, {3}]), protocol)
    assert all(run(data[:end]).error for end in range(len(data)))


def test_imports_before_a_break_are_kept():
    result = run(b"\x80\x02cmod\nfn\n)R\xff")
    assert result.imports == [Global("mod", "fn")]
    assert "0xff is no opcode" in result.error


def test_changing_an_import_is_an_error_that_hides_no_later_import():
    result = run(b"ca\nb\n}bcc\nd\n.")
    assert result.imports == [Global("a", "b"), Global("c", "d")]
    assert "changes an imported name" in result.error


def test_a_length_past_the_file_allocates_nothing():
    for code in b"\x8e\x8d\x96\x95":
        assert "ends before" in run(bytes([code]) + (1 << 60).to_bytes(8, "little") + b".").error


def test_the_opcode_limit(monkeypatch):
    monkeypatch.setattr(machine, "MAX_OPCODES", 100)
    assert run(b"N" * 99 + b".").error is None
    assert "limit of 100 instructions" in run(b"N" * 100 + b".").error


def test_a_deep_key_is_never_hashed():
    result = run(b"})" + b"\x85" * 300_000 + b"Ns.")
    assert result.error is None
    assert len(result.value.pairs) == 2
