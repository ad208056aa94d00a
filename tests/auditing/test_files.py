import gzip
import io
import os
import pickle

import fsspec
import numpy as np
import pytest
import torch
from auditing.folders import CALL, WEIGHTS, rules, tarred, write, zipped
from hypothesis import given, settings
from hypothesis import strategies as st

from inert.errors import UsageError
from inert.jobs.auditing.job import audit

INDEX = "model.safetensors.index.json"


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def saved(value, save=torch.save, **options):
    save(value, file := io.BytesIO(), **options)
    return file.getvalue()


CONTAINERS = {
    "torch zip": saved,
    "torch legacy": lambda v: saved(v, _use_new_zipfile_serialization=False),
    "protocol 0": lambda v: pickle.dumps(v, 0),
    "protocol 5": lambda v: pickle.dumps(v, 5),
    "second stream": lambda v: pickle.dumps([1]) + pickle.dumps(v),
    "npy": lambda v: saved(v, lambda v, f: np.save(f, np.array(v, object))),
    "npz": lambda v: saved(v, lambda v, f: np.savez_compressed(f, a=np.array(v, object))),
    "zip in tar": lambda v: tarred({"model_weights.ckpt": saved(v)}),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_pickles_in_every_container(tmp_path, container):
    pack, marker = CONTAINERS[container], tmp_path / "ran"
    assert rules(write(tmp_path, {"notes.txt": pack({"w": [1.0]})})) == {"pickle"}
    write(tmp_path, {"notes.txt": pack({"w": Call(os.mkdir, (str(marker),))})})
    (finding,) = audit(tmp_path).findings
    assert finding.rule == "pickle-import"
    assert "mkdir" in finding.evidence
    assert not marker.exists()


@pytest.mark.parametrize("lead", [b"I1\n.", b"K\x01.", b"N." * 400], ids=len)
@pytest.mark.parametrize("protocol", [0, 1, 2])
@pytest.mark.parametrize("name", ["model.bin", "notes.txt"])
def test_a_pickle_that_follows_plain_data(tmp_path, lead, protocol, name):
    data = lead + pickle.dumps(Call(print, ("ran",)), protocol)
    write(tmp_path, {name: data, "in.zip": zipped({name: data}), "in.tar": tarred({name: data})})
    errors = [f for f in audit(tmp_path).findings if f.level == "error"]
    assert [(f.rule, f.file) for f in errors] == [
        ("pickle-import", file) for file in ("in.tar", "in.zip", name)
    ]
    assert all("print" in f.evidence and f"byte {len(lead)}" in f.place for f in errors)


@pytest.mark.parametrize("text", ["Mrs.", "Josef.", "I1\n.", "(i) one\n(ii) two\n"])
def test_text_that_happens_to_be_a_pickle(tmp_path, text):
    report = audit(write(tmp_path / "a", {"notes.txt": text}))
    assert (report.findings, report.unchecked) == ([], {"notes.txt": "text"})
    assert "pickle" in " ".join(rules(write(tmp_path / "b", {"model.pkl": text})))


@pytest.mark.parametrize("start", [b"MZ", b"#!", b"(i"])
def test_a_header_whose_length_looks_like_code(start):
    header = b'{"w":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}}'
    length = int.from_bytes(start, "little")
    assert not rules(length.to_bytes(8, "little") + header.ljust(length) + b"\na\nb")


def test_real_state_is_only_a_warning():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2)).bfloat16()
    state = {
        "model": model.state_dict(),
        "parameters": list(model.parameters()),
        "odd": [torch.eye(2).to_sparse(), torch.ones(2).to(torch.float8_e4m3fn), torch.float16],
        "numpy": [np.ones(2), np.float32(1), b"bytes", {1}],
    }
    report = audit(saved(state))
    assert [finding.rule for finding in report.findings] == ["pickle"]
    assert report.ok
    assert not audit(saved(state), fail_on="warning").ok


@pytest.mark.parametrize(
    "name",
    [
        b"torch\nload",
        b"torch.storage\n_load_from_bytes",
        b"collections\nOrderedDict.fromkeys",
        b"builtins\ngetattr",
    ],
)
def test_neighbours_of_allowed_names_are_errors(name):
    assert rules(b"\x80\x04c" + name + b"\n.") == {"pickle-import"}


def test_a_broken_stream_shows_what_it_named():
    findings = audit(b"\x80\x02" + CALL[:-1] + b"\xff").findings
    assert [finding.rule for finding in findings] == ["pickle-import", "pickle-broken"]
    assert all("builtins.print" in finding.evidence for finding in findings)


@pytest.mark.parametrize(
    ("expected", "name", "content"),
    [
        ("broken-file", "model.safetensors", WEIGHTS + b"x"),
        ("broken-file", "renamed.dat", WEIGHTS[:-1]),
        ("broken-file", "model.safetensors", "version https://git-lfs.github.com/spec/v1\n"),
        ("broken-file pickle-import", "model.safetensors", CALL),
        ("broken-file", "model.pt", zipped({"a/data.pkl": CALL})[:-30]),
        ("native-code", "logo.png", b"\x7fELF\x02\x01"),
        ("native-code", "LIB.DLL", b"x"),
        ("native-code", "package.pt2", zipped({"data/model.so": b"\x7fELF"})),
        ("script", "modeling.PY", "x = 1"),
        ("script", "run", "#!/bin/sh\n"),
        ("script custom-generate", "custom_generate/generate.py", "x = 1"),
        ("config-call", "m.nemo", tarred({"./model_config.yaml": b"_target_: a.b"})),
        ("unchecked-format", "model.onnx", b"\x08\x07\x12\x07pytorch"),
        ("unchecked-format", "weights", b"\x89HDF\r\n\x1a\n"),
        ("unchecked-format", "data", gzip.compress(CALL, mtime=0)),
        ("unchecked-format", "pytorch_model.bin", "version https://git-lfs.github.com/spec/v1\n"),
        ("", "vocab.txt", "cat\ndog\n(\n"),
        ("", "merges.txt", "#version: 0.2\n"),
        ("", "README.md", "MZ is short for Model Zoo"),
        ("", "a.npz", saved(np.ones(2), lambda v, f: np.savez(f, v))),
        ("", "empty", ""),
        ("", "._model.safetensors", b"\0\5\x16\7\0\2\0\0Mac OS X"),
        ("broken-file pickle-import", "._model.safetensors", CALL),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_files_by_content(tmp_path, expected, name, content):
    assert rules(write(tmp_path, {name: content})) == set(expected.split())


@pytest.mark.parametrize(
    ("expected", "weight_map"),
    [
        ("", {"w": "./a.safetensors"}),
        ("index-escape", {"w": "../a.safetensors"}),
        ("index-escape", {"w": "/a.safetensors"}),
        ("index-pickle", {"w": "a.bin"}),
        ("broken-file", {"w": "missing.safetensors"}),
        ("broken-file", {"other": "a.safetensors"}),
        ("broken-file", {"w": 1}),
        ("broken-file", None),
    ],
)
def test_indexes(tmp_path, expected, weight_map):
    files = {"m/a.safetensors": WEIGHTS, f"m/{INDEX}": {"weight_map": weight_map}}
    assert rules(write(tmp_path, files)) == set(expected.split())


def test_only_a_safetensors_index_may_not_name_pickles(tmp_path):
    shard = saved({"w": torch.ones(1)})
    write(
        tmp_path / "a",
        {"a.bin": shard, "pytorch_model.bin.index.json": {"weight_map": {"w": "a.bin"}}},
    )
    assert rules(tmp_path / "a") == {"pickle"}
    write(tmp_path / "b", {"a.safetensors": shard, INDEX: {"weight_map": {"w": "a.safetensors"}}})
    assert "index-pickle" in rules(tmp_path / "b")


@pytest.mark.skipif(os.name == "nt", reason="needs links and pipes")
def test_links_and_pipes(tmp_path):
    repo = write(
        tmp_path / "models--org--name", {"blobs/1": WEIGHTS, "blobs/2": {"auto_map": ["a"]}}
    )
    snapshot = repo / "snapshots" / "abc"
    snapshot.mkdir(parents=True)
    (snapshot / "model.safetensors").symlink_to("../../blobs/1")
    (snapshot / "config.json").symlink_to("../../blobs/2")
    (snapshot / "out.json").symlink_to(write(tmp_path, {"private": "{"}) / "private")
    (snapshot / "up").symlink_to(tmp_path)
    (snapshot / "loop").symlink_to("loop")
    (snapshot / "through").symlink_to("config.json/x")
    os.mkfifo(snapshot / "pipe")
    assert {f.file: f.rule for f in audit(snapshot).findings} == {
        "config.json": "remote-code",
        "out.json": "link-escape",
        "up": "link-escape",
        "loop": "broken-file",
        "through": "broken-file",
        "pipe": "broken-file",
    }


def test_the_report_lists_what_was_and_was_not_checked(tmp_path):
    files = {"model.safetensors": WEIGHTS, "model.onnx": b"\0", ".git/hooks/x": "#!/bin/sh"}
    report = audit(write(tmp_path, files))
    assert report.checked == {"model.safetensors": "safetensors header"}
    assert set(report.unchecked) == {"model.onnx", ".git/"}


@pytest.mark.parametrize("records", [".git", ".cache/huggingface"])
def test_nothing_hides_among_the_downloads_records(tmp_path, records):
    assert rules(write(tmp_path / "a", {f"{records}/d/model.bin": CALL})) == {"pickle-import"}
    index = {"weight_map": {"w": f"{records}/w.lock"}}
    files = {"pytorch_model.bin.index.json": index, f"{records}/w.lock": CALL}
    assert rules(write(tmp_path / "b", files)) == {"index-escape"}


def test_an_empty_folder_does_not_pass(tmp_path):
    with pytest.raises(UsageError, match="no files"):
        audit(tmp_path)


def test_ignore(tmp_path):
    write(tmp_path, {"a.py": "", "tools/b[1].py": ""})
    assert [f.file for f in audit(tmp_path, ignore="script:tools/*").findings] == ["a.py"]
    assert [f.file for f in audit(tmp_path, ignore="script:tools/b[1].py").ignored] == [
        "tools/b[1].py"
    ]
    assert audit(tmp_path, ignore=["script"], fail_on="note").ok
    with pytest.raises(UsageError, match="unknown rule"):
        audit(tmp_path, ignore=["scripts"])


@pytest.mark.parametrize("save", ["torch", "safetensors"])
def test_weights_are_not_read(save):
    import safetensors.torch

    class Counting(io.RawIOBase):
        def __init__(self, data):
            self.file, self.count = io.BytesIO(data), 0
            self.seek, self.tell = self.file.seek, self.file.tell

        def readable(self):
            return True

        seekable = readable

        def readinto(self, buffer):
            self.count += (count := self.file.readinto(buffer))
            return count

    state = {"w": torch.zeros(8 << 20)}
    file = Counting(saved(state) if save == "torch" else safetensors.torch.save(state))
    assert audit(file).ok
    assert 0 < file.count < 1 << 20


_SAMPLES = [WEIGHTS, saved({"w": torch.ones(2)}), zipped({"config.json": "{}", "c.yaml": "a: [1]"})]


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    st.sampled_from(_SAMPLES), st.lists(st.tuples(st.integers(0), st.integers(0, 255)), max_size=3)
)
def test_damage_is_reported_and_never_raised(sample, changes):
    data = bytearray(sample)
    for at, byte in changes:
        data[at % len(data)] = byte
    report = audit(data)
    assert len(report.checked) + len(report.unchecked) == 1


def test_a_remote_folder_gives_the_same_findings(tmp_path):
    files = {"a/model.safetensors": WEIGHTS, "a/b.bin": saved({"w": torch.ones(1)}), "c.pkl": CALL}
    store, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.pipe({f"{url}/{name}": data for name, data in files.items()})
    try:
        findings = audit(url).findings
    finally:
        store.rm(url, recursive=True)
    assert [finding.rule for finding in findings] == ["pickle-import", "pickle"]
    assert findings == audit(write(tmp_path, files)).findings


@pytest.mark.parametrize("prefix", [b"I010\n", b"I5\0x\n", b"L5\0x\n", b"F1.5\0x\n", b"Np1\0x\n"])
def test_a_call_after_a_number_that_only_c_reads_is_found(tmp_path, prefix):
    assert "pickle-import" in rules(write(tmp_path, {"notes.txt": prefix + CALL}))


def test_a_missing_shard_shows_without_an_index(tmp_path):
    first, second = (f"model-0000{n}-of-00002.safetensors" for n in (1, 2))
    assert rules(write(tmp_path, {first: WEIGHTS})) == {"broken-file"}
    assert rules(tmp_path / first) == rules(write(tmp_path, {second: WEIGHTS})) == set()


def test_shards_counted_from_zero_beside_another_model(tmp_path):
    names = [f"model.fp16-0000{n}-of-00003.safetensors" for n in range(3)]
    other = {INDEX: {"weight_map": {"w": "a.safetensors"}}, "a.safetensors": WEIGHTS}
    assert rules(write(tmp_path, other | dict.fromkeys(names, WEIGHTS))) == set()
    (tmp_path / names[2]).unlink()
    assert rules(tmp_path) == {"broken-file"}
