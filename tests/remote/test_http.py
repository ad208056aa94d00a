"""Reading from a web server: what it costs, and that no fault gives wrong values."""

import multiprocessing
import pickle
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
from remote.models import assert_same, encoded, weights
from remote.server import Answer
from support import linux_only

import inert
from inert.errors import FileChangedError, FormatError, MissingExtraError, UsageError
from inert.storage import remote
from inert.storage.locate import locate
from inert.storage.remote import faults

KINDS = {
    "etag": (True, "ETag"),
    "last-modified": (True, "Last-Modified"),
    "no version": (True, None),
    "no ranges": (False, "ETag"),
    "neither": (False, None),
}


@pytest.fixture(params=KINDS)
def any_server(server, request):
    server.ranges, server.version_header = KINDS[request.param]
    return server


def test_load(any_server):
    assert_same(inert.load(any_server.put("m.safetensors", encoded())), weights())
    assert len(any_server.requests) == 2


def test_any_pieces_and_streams_equal_the_file(any_server):
    rng = random.Random(0)
    data = rng.randbytes(5_000_000)
    source = locate(any_server.put("blob", data))
    source.run_bytes = 700_000
    for _ in range(10):
        spans = sorted((rng.randrange(4_000_000), rng.choice([0, 1, 999, 999_999])) for _ in "1234")
        pieces = [(at, memoryview(bytearray(size))) for at, size in spans]
        source.fill(pieces)
        assert [bytes(view) for _, view in pieces] == [data[at : at + n] for at, n in spans]
        at, sizes = rng.randrange(999_999), [size for _, size in spans]
        chunks = [bytes(chunk) for chunk in source.stream(at, sizes)]
        assert list(map(len, chunks)) == sizes
        assert b"".join(chunks) == data[at : at + sum(sizes)]
        assert source.read(at, 1 << 40) == data[at:]


@pytest.mark.parametrize("version_header", ["ETag", None])
@pytest.mark.parametrize("count", [3, 1500, 150_000])
def test_listing_costs_two_requests_and_little_more_than_the_header(server, version_header, count):
    tensors = {f"t{n}": np.zeros(1, np.uint8) for n in range(count)} | weights()
    data = safetensors.numpy.save(tensors)
    server.version_header = version_header
    with inert.open(server.put("m.safetensors", data)) as checkpoint:
        assert len(list(checkpoint)) == len(tensors)
    assert len(server.requests) <= 2
    assert server.sent <= int.from_bytes(data[:8], "little") + 256_000


def test_a_tensor_or_a_slice_fetches_only_its_bytes(server):
    checkpoint = inert.open(server.put("m.safetensors", encoded()))
    whole = weights()["layer.3"]
    server.requests.clear()
    np.testing.assert_array_equal(checkpoint["layer.3"], whole)
    np.testing.assert_array_equal(checkpoint.slice("layer.3")[10:20], whole[10:20])
    assert [request.sent for request in server.requests] == [whole.nbytes, whole[10:20].nbytes]


@pytest.mark.parametrize("streamed", [False, True])
def test_requests_are_in_flight_together(server, streamed):
    source = locate(server.put("blob", bytes(8 << 20)))
    source.run_bytes = 2 << 20
    meeting = threading.Barrier(4, timeout=20)
    server.hook = lambda request, answer: meeting.wait() and None
    if streamed:
        list(source.stream(0, [1 << 20] * 8))
    else:
        source.fill([(0, memoryview(bytearray(8 << 20)))])
    assert len(server.requests) == 5
    assert not meeting.broken


def test_a_stream_reads_a_bounded_way_ahead(server):
    source = locate(server.put("blob", bytes(100 << 20)))
    stream = source.stream(0, [1 << 20] * 100)
    next(stream)
    stream.close()
    assert server.sent < 34 << 20


def test_streaming_many_small_tensors_takes_few_requests(server):
    tensors = weights(count=500, rows=8)
    lazy = inert.open(server.put("m.safetensors", safetensors.numpy.save(tensors))).lazy()
    for name, tensor in lazy.items():
        assert b"".join(map(bytes, tensor.chunks())) == tensors[name].tobytes()
    assert len(server.requests) <= 6


def test_immutable_lets_a_server_without_versions_send_ranges(server):
    server.version_header = None
    url = server.put("m.safetensors", encoded())
    tensor = inert.open(url, storage_options={"immutable": True})["layer.4"]
    assert server.requests[-1].sent == tensor.nbytes


def cut(answer):
    answer.cut = True


def cut_without_length(answer):
    answer.cut, answer.sized = True, False


def short_but_honest(answer):
    answer.body = answer.body[:-8]


def another_range(answer):
    size = answer.headers["Content-Range"].partition("/")[2]
    answer.headers["Content-Range"] = f"bytes 1-{len(answer.body)}/{size}"
    answer.body = bytes(len(answer.body))


def busy(answer):
    answer.status, answer.body = 503, b"busy"


FAULTS = [cut, cut_without_length, short_but_honest, another_range, busy]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_passing_fault_is_retried(server, fault):
    server.hook = lambda request, answer: fault(answer) if len(server.requests) % 3 else None
    assert_same(inert.load(server.put("m.safetensors", encoded())), weights())
    assert len(server.requests) == 6


@pytest.mark.parametrize("fault", FAULTS)
def test_a_lasting_fault_is_an_error_after_a_few_attempts(server, fault):
    checkpoint = inert.open(server.put("m.safetensors", encoded()))
    server.hook = lambda request, answer: fault(answer)
    with pytest.raises(ConnectionError, match=r"attempts.*m\.safetensors"):
        checkpoint["layer.2"]
    assert len(server.requests) == 1 + faults.ATTEMPTS


@pytest.mark.parametrize("fault", [cut, cut_without_length])
def test_a_short_download_is_never_used(server, fault):
    server.ranges = False
    checkpoint = inert.open(server.put("m.safetensors", encoded()))
    server.hook = lambda request, answer: fault(answer)
    with pytest.raises(ConnectionError):
        checkpoint["layer.1"]


def test_retry_after_is_obeyed_up_to_a_limit(server, monkeypatch):
    pauses, asked = [], ["7", "9999"]
    monkeypatch.setattr(faults.time, "sleep", pauses.append)
    server.hook = lambda *_: Answer(429, {"Retry-After": asked.pop(0)}) if asked else None
    inert.open(server.put("m.safetensors", encoded()))
    assert pauses == [7, faults.LONGEST_PAUSE]


def test_a_silent_server_times_out(server):
    done = threading.Event()
    server.hook = lambda *_: done.wait(20) and None
    with pytest.raises(ConnectionError, match="timed out"):
        inert.open(server.put("m.safetensors", b""), storage_options={"timeout": 0.02})
    done.set()


def test_a_server_that_stops_honouring_ranges(server):
    checkpoint = inert.open(server.put("m.safetensors", encoded()))
    server.ranges = False
    assert_same(dict(checkpoint), weights())
    assert len(server.requests) == 3


def test_a_server_that_gives_no_length(server):
    server.ranges = False
    server.hook = lambda request, answer: setattr(answer, "sized", False)
    assert_same(inert.load(server.put("m.safetensors", encoded())), weights())


@pytest.mark.parametrize("new", [encoded(1), encoded(count=1), encoded(count=9)], ids=len)
def test_a_changed_file_is_an_error(any_server, new):
    checkpoint = inert.open(any_server.put("m.safetensors", encoded()))
    any_server.put("m.safetensors", new)
    with pytest.raises(FileChangedError, match=r"m\.safetensors"):
        checkpoint["layer.5"]


def test_a_change_that_no_header_shows_never_gives_a_mix(server):
    server.version_header = None
    old = encoded()
    checkpoint = inert.open(server.put("m.safetensors", old))
    checkpoint["layer.1"]
    twin = pickle.loads(pickle.dumps(checkpoint))
    server.put("m.safetensors", old[:-4] + b"\0\0\0\0")
    assert_same(dict(checkpoint), weights())
    with pytest.raises(FileChangedError):
        twin["layer.5"]


def test_a_compressed_answer_is_refused(server):
    server.hook = lambda request, answer: answer.headers.update({"Content-Encoding": "gzip"})
    with pytest.raises(OSError, match="compresses"):
        inert.open(server.put("m.safetensors", encoded()))


def test_what_is_not_a_model(server):
    with pytest.raises(FileNotFoundError, match=r"404.*nothing\.safetensors"):
        inert.open(f"{server.url}/nothing.safetensors")
    with pytest.raises(FormatError, match="web page"):
        inert.open(server.put("login.safetensors", b"<!DOCTYPE html><html>Log in</html>"))
    with pytest.raises(FormatError, match="empty"):
        inert.open(server.put("empty.safetensors", b""))


def test_redirects_are_bounded_and_stay_on_the_web(server, tmp_path):
    server.hook = lambda *_: Answer(302, {"Location": "/m.safetensors"})
    with pytest.raises(OSError, match="without end"):
        inert.open(f"{server.url}/m.safetensors")
    server.hook = lambda *_: Answer(302, {"Location": tmp_path.as_uri()})
    with pytest.raises(OSError, match="not followed"):
        inert.open(f"{server.url}/m.safetensors")


def test_a_redirect_is_remembered_until_it_expires(server, other):
    target, valid = other.put("blob", encoded()), ["sig=1"]
    server.hook = lambda *_: Answer(302, {"Location": f"{target}?{valid[0]}"})
    other.hook = lambda request, answer: None if request.query in valid else Answer(403)
    checkpoint = inert.open(f"{server.url}/m.safetensors")
    checkpoint["layer.1"]
    assert len(server.requests) == 1
    valid[0] = "sig=2"
    assert_same(dict(checkpoint), weights())
    assert len(server.requests) == 2


def test_threads_and_pickles(any_server):
    checkpoint = inert.open(any_server.put("m.safetensors", encoded()))
    with ThreadPoolExecutor(6) as pool:
        assert_same(
            dict(zip(checkpoint, pool.map(checkpoint.get, checkpoint), strict=True)), weights()
        )
    assert_same(dict(pickle.loads(pickle.dumps(checkpoint))), weights())


@linux_only
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forks_do_not_share_connections(server):
    checkpoint = inert.open(server.put("m.safetensors", encoded()))

    def read():
        for _ in range(5):
            assert_same(dict(checkpoint), weights())

    children = [multiprocessing.get_context("fork").Process(target=read) for _ in range(2)]
    for child in children:
        child.start()
    read()
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0, 0]
    assert len(server.requests) == 1 + 3 * 5 * 6  # nothing had to be tried again


@pytest.mark.parametrize("tail", ["", "/", "/model.safetensors.index.json", "/?sig=1"])
@pytest.mark.parametrize("absent", [404, 403, 200])
def test_a_sharded_folder(server, tmp_path, tail, absent):
    inert.save(weights(), tmp_path, max_shard_size=700_000)
    page = Answer(absent, {"Content-Type": "text/html"}, b"<html></html>")
    server.hook = lambda request, answer: page if answer.status == 404 else None
    assert_same(inert.load(server.put_folder("a model", tmp_path) + tail), weights())
    assert {request.query for request in server.requests} == {tail.partition("?")[2]}


def test_a_folder_with_one_file(server):
    server.put("m/adapter_model.safetensors", encoded())
    assert_same(inert.load(f"{server.url}/m"), weights())


def test_a_missing_shard_is_named(server, tmp_path):
    inert.save(weights(), tmp_path, max_shard_size=700_000)
    (tmp_path / "model-00002-of-00003.safetensors").unlink()
    with pytest.raises((inert.SafetensorError, FileNotFoundError), match="00002-of-00003"):
        inert.load(server.put_folder("m", tmp_path))


def test_wrong_use(server):
    with pytest.raises(UsageError, match="read-only"):
        inert.save(weights(), f"{server.url}/m.safetensors")
    with pytest.raises(UsageError, match="unknown storage_options 'header'"):
        inert.open(f"{server.url}/m.safetensors", storage_options={"header": {}})


@pytest.mark.parametrize("scheme", ["http", "hf", "s3", "memory"])
def test_a_missing_extra_is_named(server, monkeypatch, scheme):
    monkeypatch.setattr(remote, "find_spec", lambda name: None)
    with pytest.raises(MissingExtraError, match="'remote' extra"):
        inert.open(server.url.replace("http", scheme))


@pytest.mark.parametrize("header", ["ETag", "Last-Modified"])
def test_a_version_that_proves_nothing_is_not_relied_on(server, monkeypatch, header):
    now = "Sat, 02 Jan 2027 00:00:00 GMT"
    monkeypatch.setattr(server.RequestHandlerClass, "date_time_string", lambda _: now)
    server.version_header = None
    server.hook = lambda _, answer: answer.headers.update(
        {header: 'W/"1"' if header == "ETag" else now}
    )
    checkpoint = inert.open(server.put("m.safetensors", encoded()))
    checkpoint["layer.2"]
    server.put("m.safetensors", inert.numpy.save({k: v + 1 for k, v in weights().items()}))
    np.testing.assert_array_equal(checkpoint["layer.3"], weights()["layer.3"])
