"""The numbers that docs/remote.md states, just under and just over."""

import numpy as np
import pytest
from remote.models import encoded
from remote.server import Answer
from support import W, build, entry

import inert
from inert.storage.locate import locate, sink_at

KIB, MIB = 1 << 10, 1 << 20


@pytest.mark.parametrize("over", [0, 1])
def test_the_first_request_holds_128_kib(server, over):
    header = build({"w": entry()}, b"")[8:].ljust(128 * KIB - 8 + over)
    assert list(inert.open(server.put("m.safetensors", build(header)))) == ["w"]
    assert len(server.requests) == 1 + over


@pytest.mark.parametrize(
    ("spans", "requests"),
    [
        ([(0, 1), (64 * KIB, 1)], 1),
        ([(0, 1), (64 * KIB + 1, 1)], 2),
        ([(0, 4 * MIB)], 1),
        ([(0, 4 * MIB + 1)], 2),
    ],
)
def test_ranges_are_merged_and_cut(server, spans, requests):
    file = locate(server.put("m.safetensors", bytes(6 * MIB)))
    file.fill([(MIB + start, memoryview(bytearray(size))) for start, size in spans])
    assert len(server.requests) == 1 + requests


@pytest.mark.parametrize("status", [408, 425, 429, 500, 502, 503, 504])
def test_five_attempts(server, status):
    url = server.put("m.safetensors", encoded(count=1, rows=1))
    server.hook = lambda *_: Answer(status) if len(server.requests) not in (5, 11) else None
    assert len(inert.open(url)) == 1
    with pytest.raises(ConnectionError, match="5 attempts"):
        inert.open(url)


@pytest.mark.parametrize("over", [0, 1])
def test_parts_grow_to_stay_within_s3_s_count(s3, over):
    with sink_at(f"s3://{(bucket := s3.bucket())}/m", durable=True) as sink:
        sink.expect(10_000 * 8 * MIB + over)
        sink.write([memoryview(bytes(8 * MIB + 1))], 8 * MIB + 1)
    assert s3.boto.head_object(Bucket=bucket, Key="m")["ETag"].endswith(f'-{2 - over}"')


def test_a_diff_of_small_tensors_takes_few_requests(server):
    tensors = {f"t{n}": np.tile(W, 128) for n in range(2000)}
    url = server.put("m.safetensors", data := inert.numpy.save(tensors))
    assert inert.diff(url, data).equal and len(server.requests) <= 4
