"""Bad files get a clear refusal and no output, and nothing that a file names is ever run."""

import contextlib
import io
import json
import os
import pickle
import random
import struct
import warnings
import zipfile

import numpy as np
import pytest
import torch
from conversion.forms import (
    Call,
    command,
    converted,
    legacy,
    numpy_file,
    old_tar,
    rezipped,
    saved,
    tarred,
)

import inert
from inert.errors import FormatError, SafetensorError
from inert.jobs.containers import checkpoints, strided, zips
from inert.jobs.containers.streams import pickle_streams
from inert.storage.objects import BufferSource

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

VALUES = torch.arange(1000.0)
STATE = {"w": VALUES}
ARRAY = pickle.dumps(np.ones(2), 2)[2:-1]  # opcodes that leave one array on the stack


def refused(folder, data, message):
    (folder / "source").write_bytes(data)
    with pytest.raises(FormatError, match=message) as caught:
        inert.convert(folder / "source", f"{folder}/new/out/")
    assert str(caught.value).startswith(str(folder / "source"))
    assert os.listdir(folder) == ["source"]


def doubled(value, times):
    for _ in range(times):
        value = [value, value]
    return value


def cyclic(**values):
    values["self"] = [values]
    return values


def flipped(data):
    at = data.index(struct.pack("<f", 500))
    return data[:at] + b"\x01" + data[at + 1 :]


def member(suffix, content):
    return rezipped(saved(STATE), lambda name, old: content if name.endswith(suffix) else old)


def overlapping():
    data = bytearray(saved({"a": VALUES, "b": VALUES + 1}))
    first, second = (data.rindex(b"archive/data/%d" % n) for n in (0, 1))
    data[second - 4 : second] = data[first - 4 : first]  # the offsets of their headers
    return bytes(data)


BAD = {
    "CRC": (lambda: flipped(saved(STATE)), "CRC"),
    "CRC outside a view": (lambda: flipped(saved({"w": VALUES[:2]})), "CRC"),
    "CRC beside a thin view": (lambda: flipped(saved({"w": VALUES[1::50]})), "CRC"),
    "CRC of the pickle": (lambda: saved(STATE).replace(b"\0w", b"\0v", 1), "CRC"),
    "CRC of an npz": (lambda: flipped(numpy_file(np.savez, w=VALUES.numpy())), "CRC"),
    "duplicate": (lambda: rezipped(saved(STATE), extra=[("archive/data/0", b"")]), "two members"),
    "duplicate but for case": (
        lambda: rezipped(saved(STATE), extra=[("archive/DATA.pkl", b"N.")]),
        "two members",
    ),
    "duplicate in a tar": (lambda: tarred([("pickle", b"N.")] * 2), "two members"),
    "two archives": (lambda: rezipped(saved(STATE)) * 2, "first member"),
    "local name": (lambda: saved(STATE).replace(b"data/0", b"data/9", 1), "contradicts"),
    "overlap": (overlapping, "overlaps"),
    "missing storage": (lambda: member("data/0", None), "lacks the member"),
    "short storage": (lambda: member("data/0", b"1234"), "should have 4000 bytes, not 4"),
    "byte order": (lambda: member("byteorder", b"middle"), "byte order"),
    "bzip2": (lambda: rezipped(saved(STATE), method=zipfile.ZIP_BZIP2), "other than deflate"),
    "other zip": (lambda: member("data.pkl", None), "unpack it"),
    "other tar": (lambda: tarred([("a", b"b")]), "unpack it"),
    "unpacked": (
        lambda: zipfile.ZipFile(io.BytesIO(saved(STATE))).read("archive/data.pkl"),
        "whole zip",
    ),
    "second object": (lambda: legacy(STATE) * 2, "bytes follow the checkpoint"),
    "cycle": (lambda: saved(cyclic(w=VALUES)), "cyclic"),
    "cycle beside": (lambda: saved({"w": VALUES, "x": cyclic()}), "cyclic"),
    "deep": (lambda: b"\x80\x02" + ARRAY + b"\x85" * 100_000 + b".", "deeper than the limit"),
    "deep beside": (lambda: b"\x80\x02" + ARRAY + b")" + b"\x85" * 999 + b"\x86.", "deeper"),
    "shared": (lambda: saved(doubled(VALUES, 60)), "limit"),
    "shared beside": (lambda: saved([VALUES, doubled(0, 60)]), "unfold past the limit"),
    "long names": (lambda: saved({"k" * 16_000: [VALUES] * 20_000}), "names pass the limit"),
    "terabytes": (lambda: saved(torch.ones(1).expand(1 << 20, 1 << 20)), "declare 4398046511104"),
    "sparse terabytes": (
        lambda: saved(torch.sparse_coo_tensor([[0]], [1.0], (1 << 40,))),
        "declare",
    ),
    "npy terabytes": (
        lambda: numpy_file(np.save, np.ones(1)).replace(
            b"(1,), }" + b" " * 12, b"(1000000000000,), }"
        ),
        "needs 8000000000000 bytes",
    ),
    "sparse entries": (
        lambda: saved(
            torch.sparse_coo_tensor(
                torch.zeros(1, 1).long().expand(1, 1 << 20), torch.ones(1).expand(1 << 20), (1,)
            )
        ),
        "expands to 1048576 entries",
    ),
    "sparse entries under many names": (
        lambda: saved(
            [torch.sparse_coo_tensor([[0] * 100_000], torch.ones(100_000), (1,))] * 20_000
        ),
        "declare 4000000000 bytes",
    ),
    "many small pickle bombs": (
        lambda: numpy_file(np.savez_compressed, *[np.full(500_000, None)] * 10),
        "arrays of objects would inflate",
    ),
    "pickle bomb": (
        lambda: rezipped(member("data.pkl", b"N" * 20_000_000), method=zipfile.ZIP_DEFLATED),
        "zip bomb",
    ),
}


@pytest.mark.parametrize("case", BAD)
def test_refusals(tmp_path, case):
    make, message = BAD[case]
    refused(tmp_path, make(), message)


def test_allow_size_lets_a_trusted_file_grow(tmp_path, monkeypatch):
    monkeypatch.setattr(zips, "FREE_ARCHIVE_BYTES", 1 << 20)
    monkeypatch.setattr(checkpoints, "FREE_GROWTH_BYTES", 1 << 20)
    zeros = torch.zeros(1 << 21)
    for data in (
        saved({"w": zeros.to_sparse()}),
        numpy_file(np.savez_compressed, w=zeros.numpy()),
        numpy_file(np.savez_compressed, w=np.array({"": zeros.numpy()})),
    ):
        for size in (None, "8MB"):
            with pytest.raises(FormatError, match="--allow-size"):
                converted(tmp_path, data, allow_size=size)
        (result,) = converted(tmp_path, data, allow_size="9MB")[0].values()
        assert torch.equal(result, zeros)


def test_tiny_files_in_a_folder_do_not_add_up_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "FREE_GROWTH_BYTES", 8 << 20)
    for name in "abc":
        (folder := tmp_path / "source" / name).mkdir(parents=True)
        (folder / "pytorch_model.bin").write_bytes(saved(torch.ones(1).expand(1 << 20)))
    with pytest.raises(FormatError, match="declare 4194304 bytes"):
        inert.convert(tmp_path / "source", tmp_path / "out")
    assert inert.convert(folder, tmp_path / "out").checkpoints[0].nbytes == 4 << 20


def test_an_overlapping_view_is_not_read_over_and_over(tmp_path, monkeypatch):
    monkeypatch.setattr(strided, "_WINDOW_BYTES", 64)
    view = VALUES.as_strided((2,) * 12, tuple(range(50, 62)))
    reads, read_run = [], zips.Member.read_run
    monkeypatch.setattr(zips.Member, "read_run", lambda *a: reads.append(a) or read_run(*a))
    assert torch.equal(converted(tmp_path, saved(view))[0]["tensor"], view)
    assert len(reads) < 5


def test_a_huge_key_goes_by_its_position(tmp_path):
    data = pickle.dumps({"é" * 20_000: np.ones(1)}, 0)
    assert list(converted(tmp_path, data)[0]) == ["#0"]


def test_a_failure_leaves_the_old_destination(tmp_path):
    converted(tmp_path, saved(STATE))
    before = (tmp_path / "out.safetensors").read_bytes()
    with pytest.raises(FormatError, match="CRC"):
        converted(tmp_path, flipped(saved(STATE)))
    assert (tmp_path / "out.safetensors").read_bytes() == before


def samples():
    small = {"a": torch.rand(2, 3).t(), "b": torch.rand(3)}
    rich = small | {
        "sparse": torch.eye(2).to_sparse(),
        "csr": torch.eye(2).to_sparse_csr(),
        "q": torch.quantize_per_tensor(torch.rand(2), 0.1, 0, torch.qint8),
        "nested": torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
        "module": torch.nn.Linear(1, 1),
    }
    arrays = {"a": np.ones((2, 2), order="F"), "b": np.array([{"c": np.ones(1)}])}
    return {
        "zip": saved(small),
        "deflated": rezipped(saved(small), method=zipfile.ZIP_DEFLATED),
        "legacy": legacy(rich),
        "tar": old_tar(small),
        "plain": pickle.dumps(small),
        "arrays 0": pickle.dumps(arrays, 0),
        "arrays 5": pickle.dumps(arrays, 5),
        "npy": numpy_file(np.save, arrays["a"]),
        "npz": numpy_file(np.savez_compressed, **arrays),
    }


with warnings.catch_warnings(action="ignore"):
    SAMPLES = samples()


@pytest.mark.parametrize("form", SAMPLES)
def test_a_cut_file_is_refused(form):
    data = SAMPLES[form]
    end = len(data.rstrip(b"\0")) if form == "tar" else len(data)
    for size in {*range(0, end, 1 + end // 100), end - 1}:
        with pytest.raises(FormatError):
            inert.convert(data[:size], io.BytesIO())


@pytest.mark.parametrize("form", SAMPLES)
def test_damage_gives_only_inert_errors(form):
    rng, refusals = random.Random(form), 0
    places = [at for at in range(len(SAMPLES[form])) if any(SAMPLES[form][at : at + 8])]
    for _ in range(int(os.environ.get("INERT_FUZZ_ROUNDS", 100))):
        data = bytearray(SAMPLES[form])
        for at in rng.choices(places, k=rng.choice([1, 1, 3])):
            data[at] = rng.choice([rng.randrange(256), rng.choice(data), data[at] ^ 1])
        list(pickle_streams(BufferSource(data)))
        try:
            inert.convert(data, io.BytesIO(), all=True)
        except SafetensorError:
            refusals += 1
    assert refusals


# Records the events by which a pickle could act. The module `marker` is there to be imported.
WATCH = """
import atexit, json, sys
sys.path.insert(0, {folder!r})
seen = []
def hook(event, args):
    if event in ("pickle.find_class", "os.system", "os.mkdir", "subprocess.Popen"):
        seen.append(event)
    elif event == "import" and args[0].partition(".")[0] in ("marker", "torch"):
        seen.append(args[0])
    elif event == "compile" and "MARKER" in str(args[0]):
        seen.append(event)
sys.addaudithook(hook)
atexit.register(lambda: print(json.dumps(seen), file=sys.stderr))
"""


def payloads(folder):
    """Each only leaves a mark in `folder`, which the control below shows that it would."""
    (folder / "marker.py").write_text(f"open({str(folder / 'imported')!r}, 'w').close()\nfn = 1")
    value = {
        "w": np.ones(2),
        "mkdir": Call(os.mkdir, str(folder / "made")),
        "exec": Call(exec, f"open({str(folder / 'ran')!r}, 'w').close() # MARKER"),
        "import": Call(contextlib.closing, 0),
    }

    def marked(data):
        return data.replace(b"contextlib\nclosing", b"marker\nfn")

    return {
        "plain": marked(pickle.dumps(value, 0)),
        "legacy": marked(legacy(value)),
        "zip": rezipped(saved(value), lambda name, content: marked(content)),
        "npz": numpy_file(np.savez, held=value),
    }


@pytest.mark.parametrize("form", ["plain", "legacy", "zip", "npz"])
def test_nothing_is_imported_or_run(tmp_path, form):
    (source := tmp_path / "source").write_bytes(payloads(tmp_path)[form])
    out = tmp_path / "out.safetensors"
    for args in (("convert", source, out), ("inspect", "--stats", source), ("diff", source, out)):
        done = command(*args, "--json", prelude=WATCH.format(folder=str(tmp_path)))
        assert (done.returncode, json.loads(done.stderr)) == (0, [])
        if args[0] == "convert":
            assert f"{os.name}.mkdir" in json.loads(done.stdout)["foreign_imports"]
    assert sorted(os.listdir(tmp_path)) == ["marker.py", "out.safetensors", "source"]


def test_the_watch_sees_a_real_unpickler(tmp_path):
    data = payloads(tmp_path)["plain"]
    loading = (
        f"import contextlib, pickle\nwith contextlib.suppress(TypeError): pickle.loads({data!r})"
    )
    done = command("--version", prelude=WATCH.format(folder=str(tmp_path)) + loading)
    assert {"pickle.find_class", "os.mkdir", "compile", "marker"} <= set(json.loads(done.stderr))
    assert {"made", "ran", "imported"} <= set(os.listdir(tmp_path))
