"""hf:// URLs, on a loopback stand-in for the Hub and on the Hub itself."""

import pickle

import huggingface_hub
import pytest
import safetensors.numpy
from remote.models import assert_same, encoded, weights
from remote.server import Answer, contents

import inert
from inert.errors import UsageError
from inert.storage.locate import locate


@pytest.fixture
def options(hub):
    return {"endpoint": hub.url, "token": False}


@pytest.mark.parametrize(
    ("url", "seed"),
    [
        ("hf://org/repo", 0),
        ("hf://models/org/repo/", 0),
        ("hf://org/repo/model.safetensors", 0),
        ("hf://org/repo/vae", 1),
        ("hf://org/repo/odd name#1.bin", 1),
        ("hf://org/repo@refs/pr/7", 2),
        ("hf://org/repo@refs%2Fpr%2F7/model.safetensors", 2),
        (f"hf://org/repo@{2:040x}", 2),
    ],
)
def test_urls(hub, options, url, seed):
    others = dict.fromkeys(["vae/model.safetensors", "odd name#1.bin"], encoded(1))
    hub.commit({"model.safetensors": encoded(0), **others})
    hub.commit({"model.safetensors": encoded(2)}, "refs/pr/7")
    assert_same(inert.load(url, storage_options=options), weights(seed))


@pytest.mark.parametrize("tail", ["", "/model.safetensors.index.json"])
def test_shards_come_from_the_commit_that_was_opened(hub, options, tmp_path, tail):
    inert.save(weights(0), tmp_path, max_shard_size=700_000)
    hub.commit(contents(tmp_path))
    checkpoint = inert.open(f"hf://org/repo{tail}", storage_options=options)
    inert.save(weights(1), tmp_path, max_shard_size=700_000)
    hub.commit(contents(tmp_path))
    assert_same(pickle.loads(pickle.dumps(checkpoint)).load(), weights(0))
    assert_same(checkpoint.load(), weights(0))
    assert_same(inert.load("hf://org/repo", storage_options=options), weights(1))


def test_listing(hub, options):
    hub.commit(dict.fromkeys(["a", "b/c", "b/d/e", "bb", "f"], b"x"))
    assert locate("hf://org/repo", options).files() == ["a", "bb", "f"]
    assert locate("hf://org/repo/b", options).files(recursive=True) == ["c", "d/e"]


def test_the_token_goes_to_the_hub_but_not_to_its_file_store(hub, other, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_dummy")
    hub.commit({"model.safetensors": encoded()})
    moved = Answer(302, {"Location": other.put("blob", encoded())})
    hub.hook = lambda request, answer: moved if "/resolve/" in request.path else None
    assert_same(inert.load("hf://org/repo", storage_options={"endpoint": hub.url}), weights())
    assert {request.headers["authorization"] for request in hub.requests} == {"Bearer hf_dummy"}
    assert {request.headers.get("authorization") for request in other.requests} == {None}


@pytest.mark.parametrize("tail", ["@nope", "/nope", "/nope.safetensors", "2"])
def test_what_is_not_there(hub, options, tail):
    hub.commit({"model.safetensors": encoded()})
    with pytest.raises(FileNotFoundError, match=f"hf://org/repo{tail}"):
        inert.open(f"hf://org/repo{tail}", storage_options=options)


def test_errors_name_the_cure(hub, options, monkeypatch):
    with pytest.raises(UsageError, match=r"hf://org/repo\[@revision\]"):
        inert.open("hf://gpt2", storage_options=options)
    hub.hook = lambda *_: Answer(401)
    with pytest.raises(PermissionError, match="HF_TOKEN"):
        inert.open("hf://org/repo", storage_options=options)
    hub.hook = lambda *_: Answer(200, body=b"<html>")
    with pytest.raises(OSError, match="HF_ENDPOINT"):
        inert.open("hf://org/repo", storage_options=options)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ConnectionError, match="HF_HUB_OFFLINE"):
        inert.open("hf://org/repo", storage_options=options)


def test_the_real_hub():
    repo = "timm/resnet18.a1_in1k"
    try:
        path = huggingface_hub.hf_hub_download(repo, "model.safetensors")
        huggingface_hub.model_info(repo)
    except Exception as error:
        pytest.skip(f"the Hub cannot be reached: {error}")
    assert_same(inert.load(f"hf://{repo}"), safetensors.numpy.load_file(path))
