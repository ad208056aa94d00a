"""All of the pipeline's logic, through the public names, with CPU tensors standing in.

The stand-in device is as late as a real one may be: a copy happens only when it is waited for.
So any slot that is reused or read too early gives wrong values, on every run.
"""

import io
import os
import threading
import time
from collections import deque
from functools import partial

import pytest
import torch
from gpu.samples import assert_same, blanks, sample

import inert
import inert.torch
from inert.errors import ChecksumError
from inert.frameworks import cuda, staging
from inert.frameworks import torch as adapter
from inert.storage.objects import BufferSource

DEVICE = "cpu:0"  # not the plain "cpu", which asks for no link
SLOT = 4096


class LateLink:
    def __init__(self):
        self.queue, self.done, self.failing = deque(), 0, None
        self.slots, self.scratch, self.transfers = [], [], 0
        self.thread = threading.current_thread()

    def pinned(self, size):
        self.slots.append(torch.full((size,), 0xAA, dtype=torch.uint8))
        return self.slots[-1], memoryview(self.slots[-1].numpy())

    def empty(self, size):
        self.scratch.append(torch.full((size,), 0xBB, dtype=torch.uint8))
        return self.scratch[-1]

    def copy(self, target, source):
        assert threading.current_thread() is self.thread, "a stream belongs to its thread"
        pinned = {slot.data_ptr() for slot in self.slots}
        self.transfers += any(t.untyped_storage().data_ptr() in pinned for t in (target, source))
        self.queue.append((target, source))

    def mark(self):
        return partial(self.run_until, self.done + len(self.queue))

    def run_until(self, count):
        fails = self.failing in range(self.done + 1, count + 1)
        while self.done < count:
            target, source = self.queue.popleft()
            self.done += 1
            if self.done != self.failing:
                with torch.inference_mode():
                    target.copy_(source)
        if fails:
            raise RuntimeError("the transfer failed")


class SlowLink(LateLink):
    """Copies on threads of its own, at its own pace."""

    def __init__(self):
        super().__init__()
        self.last, self.given = None, 0

    def copy(self, target, source):
        super().copy(target, source)
        self.given += 1

    def mark(self):
        def work(before, count):
            if before is not None:
                before.join()
            time.sleep(0.001)
            self.run_until(count)

        self.last = threading.Thread(target=work, args=(self.last, self.given))
        self.last.start()
        return self.last.join


def connect(monkeypatch, link, slots=4):
    monkeypatch.setattr(cuda, "link_to", lambda device: link)
    monkeypatch.setattr(adapter, "_is_plain_memory", lambda tensor: False)
    for name, value in (("SLOT_BYTES", SLOT), ("SLOTS", slots), ("SMALL_BYTES", 300)):
        monkeypatch.setattr(staging, name, value)
    return link


def encode(tensors, **options):
    stream = io.BytesIO()
    inert.save(tensors, stream, **options)
    return stream.getvalue()


@pytest.mark.parametrize("slots", [1, 2, 5])
@pytest.mark.parametrize("kind", [LateLink, SlowLink])
@pytest.mark.parametrize("seed", range(3))
def test_loads_and_saves_exactly_within_its_bounds(monkeypatch, seed, kind, slots):
    tensors = sample(seed, 5 * SLOT)
    data = encode(tensors, checksums=True)
    link = connect(monkeypatch, kind(), slots)
    loaded = inert.load(data, "torch", DEVICE)
    assert not link.queue
    assert [len(slot) for slot in link.slots] == [SLOT] * slots
    assert [len(scratch) for scratch in link.scratch] == [SLOT]
    for buffer in link.slots + link.scratch:  # as when torch hands them to someone else
        buffer.zero_()
    assert_same(loaded, tensors)
    assert all(t.untyped_storage().nbytes() == t.nbytes for t in loaded.values())
    assert encode(loaded, checksums=True) == data
    assert len(link.slots) == 2 * slots


def test_every_way_in_and_out(monkeypatch, tmp_path):
    tensors = sample(0, 3 * SLOT)
    data, link = encode(tensors), connect(monkeypatch, LateLink())
    assert inert.torch.save(tensors) == data
    inert.save(tensors, tmp_path / "shards", max_shard_size=3 * SLOT)
    with inert.Writer(tmp_path / "one.safetensors") as writer:
        for name, tensor in tensors.items():
            writer.add(name, tensor)
    assert_same(inert.torch.load_file(tmp_path / "one.safetensors", DEVICE), tensors)
    with torch.inference_mode():
        targets = blanks(tensors)
    before = link.transfers
    inert.open(tmp_path / "shards").load_into(targets)
    assert link.transfers > before
    assert_same(targets, tensors)


def test_small_tensors_share_a_transfer(monkeypatch):
    tensors = {f"t{i}": torch.full((8,), float(i)) for i in range(4 * SLOT // 32)}
    data, link = encode(tensors), connect(monkeypatch, LateLink())
    assert_same(inert.load(data, "torch", DEVICE), tensors)
    assert link.transfers == 4
    assert encode(tensors) == data
    assert link.transfers == 8


def test_what_the_pipeline_cannot_carry_goes_the_plain_way(monkeypatch):
    values = torch.arange(6000.0).reshape(60, 100)
    tensors = {"a": values, "b": values.T, "c": values.cfloat().conj(), "d": values[1::60, 3]}
    data = encode(tensors)
    connect(monkeypatch, LateLink())
    assert encode(tensors) == data
    targets = blanks(tensors) | {"a": values.double() * 0}
    inert.open(data).load_into(targets)
    torch.testing.assert_close(targets, tensors, atol=0, rtol=0, check_dtype=False)
    halved = inert.load(data, "torch", DEVICE, dtype="bf16", keep="b")
    assert torch.equal(halved["a"], values.bfloat16()) and torch.equal(halved["b"], values.T)


def test_tensors_on_two_devices(monkeypatch):
    tensors = sample(1, 2 * SLOT)
    data, targets, links = encode(tensors), blanks(tensors), [LateLink(), LateLink()]
    connect(monkeypatch, None)
    turns = iter(links * 2 * len(tensors))
    monkeypatch.setattr(cuda, "link_to", lambda device: next(turns))
    inert.open(data).load_into(targets)
    assert_same(targets, tensors)
    assert encode(targets) == data
    assert all(link.done and not link.queue for link in links)


def test_reads_and_writes_overlap_with_transfers(monkeypatch):
    tensors = {"w": torch.ones(10 * SLOT)}
    data, link, in_flight = encode(tensors), connect(monkeypatch, LateLink(), 8), []
    read_run = BufferSource.read_run

    def watched(*args):
        in_flight.append(len(link.queue))
        read_run(*args)

    class Output(io.BytesIO):
        def write(self, chunk):
            in_flight.append(len(link.queue))
            return super().write(chunk)

    monkeypatch.setattr(BufferSource, "read_run", watched)
    inert.load(data, "torch", DEVICE)
    assert max(in_flight) > 0
    in_flight.clear()
    monkeypatch.setattr("inert.writer.encoding._WORTH_COPYING", 0)
    inert.save(tensors, Output())
    assert max(in_flight) == 7


def test_any_failed_transfer_fails_the_job_and_leaves_nothing_running(monkeypatch, tmp_path):
    tensors, path = sample(2, 3 * SLOT, 20), tmp_path / "model.safetensors"
    inert.save(tensors, path)
    data, threads = path.read_bytes(), set(threading.enumerate())
    for job in (partial(inert.load, path, "torch", DEVICE), partial(inert.save, tensors, path)):
        healthy = connect(monkeypatch, LateLink())
        job()
        for failing in range(1, healthy.done + 1):
            link = connect(monkeypatch, LateLink())
            link.failing = failing
            with pytest.raises(RuntimeError, match="the transfer failed"):
                job()
            assert not link.queue and set(threading.enumerate()) <= threads
    assert path.read_bytes() == data and os.listdir(tmp_path) == [path.name]


def test_a_failed_read_or_checksum_ends_the_transfers_first(monkeypatch):
    data = encode({"a": torch.ones(5 * SLOT), "b": torch.ones(5 * SLOT)}, checksums=True)
    link, read_run = connect(monkeypatch, LateLink()), BufferSource.read_run
    damaged = bytearray(data)
    damaged[-30 * SLOT] ^= 1
    with pytest.raises(ChecksumError, match="'a'"):
        inert.load(damaged, "torch", DEVICE)
    assert link.done and not link.queue

    def flaky(self, offset, *args):
        if offset > 9 * SLOT:
            raise OSError("the disk failed")
        read_run(self, offset, *args)

    monkeypatch.setattr(BufferSource, "read_run", flaky)
    with pytest.raises(OSError, match="the disk failed"):
        inert.load(data, "torch", DEVICE)
    assert not link.queue


def test_the_pipeline_is_opt_in_and_only_for_cuda(monkeypatch):
    monkeypatch.delenv(cuda.SWITCH, raising=False)
    assert adapter.Adapter("cuda").empty is None
    monkeypatch.setenv(cuda.SWITCH, "1")
    assert adapter.Adapter("cuda").empty is not None
    assert adapter.Adapter("meta").empty is adapter.Adapter(DEVICE).empty is None
