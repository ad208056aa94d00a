"""Each limit of docs/security.md at its real value: at it the usual finding, past it a refusal."""

import json
import struct

import pytest
from auditing.folders import CALL, rules, write, zipped

from inert.jobs.auditing.job import audit

BAD = "{{ a.__class__ }}"
REMOTE = '{"auto_map": ["m.M"]}'


def sized(data: bytes) -> bytes:
    return struct.pack("<Q", len(data)) + data


def safetensors(config: str, size: int = 0) -> bytes:
    return sized(json.dumps({"__metadata__": {"config": config}}).encode().ljust(size))


def gguf(value: bytes = b"\0\0\0\0\0", tensor: bytes = b"") -> bytes:
    template = sized(b"tokenizer.chat_template") + struct.pack("<I", 8) + sized(BAD.encode())
    counts = struct.pack("<IQQ", 3, bool(tensor), 2)
    return b"GGUF" + counts + sized(b"key") + value + template + tensor


def gguf_of_size(size: int) -> bytes:
    return gguf(struct.pack("<I", 8) + sized(bytes(size - len(gguf()) - 7)))


def gguf_of_depth(depth: int) -> bytes:
    return gguf(struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * (depth - 1) + bytes(12))


def gguf_of_rank(rank: int) -> bytes:
    return gguf(tensor=sized(b"w") + struct.pack("<I", rank) + bytes(8 * rank + 12))


def nested(depth: int, inner: str = REMOTE) -> str:
    return "[" * (depth - 2) + inner + "]" * (depth - 2)


def archives(depth: int) -> bytes:
    return zipped({"inner": archives(depth - 1)}) if depth else CALL


def npy(size: int) -> bytes:
    header = b"{'descr': '|O', 'fortran_order': False, 'shape': ()}".ljust(size - 1) + b"\n"
    return b"\x93NUMPY\x01\0" + struct.pack("<H", size) + header + CALL


def aliases(size: int) -> str:
    return f"a: &a {'x' * (size - 1)}\nb: *a\n_target_: m.M"


LIMITS = {
    "header": (10**8, "m.safetensors", lambda n: safetensors(REMOTE, n), "remote-code"),
    "metadata depth": (128, "m.safetensors", lambda n: safetensors(nested(n)), "remote-code"),
    "GGUF header": (10**8, "m.gguf", gguf_of_size, "template-escape"),
    "GGUF depth": (8, "m.gguf", gguf_of_depth, "template-escape"),
    "GGUF rank": (4, "m.gguf", gguf_of_rank, "template-escape"),
    "index": (10**8, "m.index.json", '{"weight_map": {"w": "/w"}}'.rjust, "index-escape"),
    "JSON": (16 << 20, "config.json", REMOTE.rjust, "remote-code"),
    "JSON depth": (128, "config.json", nested, "remote-code"),
    "YAML": (16 << 20, "c.yaml", REMOTE.rjust, "remote-code"),
    "YAML named as an index": (16 << 20, "c.index.yaml", REMOTE.rjust, "remote-code"),
    "YAML depth": (128, "c.yaml", nested, "remote-code"),
    "YAML aliases": (4_000_000, "c.yaml", aliases, "config-call"),
    "template": (200_000, "t.jinja", BAD.ljust, "template-escape"),
    "templates": (
        64,
        "config.json",
        lambda n: {"chat_template": dict.fromkeys(map(str, range(n)), BAD)},
        "template-escape",
    ),
    "archives": (4, "a.zip", archives, "pickle-import"),
    "npy header": (10_000, "a.npy", npy, "pickle-import"),
}


@pytest.mark.parametrize("limit", LIMITS)
def test_at_and_past_each_limit(tmp_path, limit):
    most, name, make, rule = LIMITS[limit]
    assert rules(write(tmp_path, {name: make(most)})) == {rule}
    findings = audit(write(tmp_path, {name: make(most + 1)})).findings
    (tmp_path / name).unlink()
    (refusal,) = (finding for finding in findings if finding.rule == "broken-file")
    assert str(most) in refusal.evidence.replace(",", "")


def test_json_that_no_loader_reads_is_a_warning_past_the_limit(tmp_path):
    assert rules(write(tmp_path, {"log.json": "{}".rjust((16 << 20) + 1)})) == {"unchecked-format"}


def test_an_unknown_binary_is_taken_for_weights_from_16_mib():
    assert not rules(bytes((16 << 20) - 1))
    assert rules(bytes(16 << 20)) == {"unchecked-format"}


def test_a_long_line_does_not_hide_a_pickle_in_text():
    assert rules(b"V".ljust(256 << 20, b"a") + b"\n" + CALL) == {"pickle-broken"}


def test_weights_of_zeros_are_no_long_line():
    header = b'{"w":{"dtype":"U8","shape":[%d],"data_offsets":[0,%d]}}' % (256 << 20, 256 << 20)
    assert not rules(sized(header.ljust(ord("P"))) + bytes(256 << 20))


def test_a_template_may_take_ten_steps_a_character(tmp_path):
    macro = "{% macro m() %}" + "{{a}}" * 1000 + "{% endmacro %}" + "{{m()}}" * 100
    assert not rules(write(tmp_path, {"t.jinja": macro.ljust(10_000)}))
    assert rules(write(tmp_path, {"t.jinja": macro.ljust(9_900)})) == {"broken-file"}


def test_joining_long_text_counts_as_steps(tmp_path):
    macro = f"{{% set a = '{'a1 ' * 130}' %}}{{% macro m() %}}{'{{a~a}}' * 20}{{% endmacro %}}"
    (finding,) = audit(write(tmp_path, {"t.jinja": macro + "{{m()}}" * 20})).findings
    assert "steps" in finding.evidence


def test_aliases_that_multiply_meet_the_limit(tmp_path):
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 40)]
    assert rules(write(tmp_path, {"c.yaml": "\n".join(["a0: &a0 [x]", *lines])})) == {"broken-file"}


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("config.json", lambda n: [{"_target_": "m.M"}] * n),
        ("m.index.json", lambda n: {"weight_map": {f"w{i}": f"/{i}" for i in range(n)}}),
    ],
)
def test_findings_past_100_are_counted(tmp_path, name, make):
    at, past = (audit(write(tmp_path, {name: make(n)})).findings for n in (100, 107))
    assert past[:100] == at
    assert [finding.evidence for finding in past[100:]] == ["and 7 more"]


@pytest.mark.parametrize(("count", "expected"), [(64, set()), (65, {"broken-file"})])
def test_an_archive_s_members_share_the_limit_on_templates(count, expected):
    assert rules(zipped({f"{number}.jinja": "{{ a }}" for number in range(count)})) == expected
