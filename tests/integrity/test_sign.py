"""Signatures, with OpenSSF's own command as the other party."""

import socket
import sys

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from integrity.damage import INDEX, SHARD, flip, found

import inert
from inert.jobs.integrity.hashing import hash_files

model_signing = pytest.importorskip("model_signing")


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    for owner, name in [(socket.socket, "connect"), (socket, "getaddrinfo")]:
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("it used the network"))


def key_pair(stem, key=None, password=None):
    key = key or ec.generate_private_key(ec.SECP256R1())
    lock = pem.BestAvailableEncryption(password) if password else pem.NoEncryption()
    private, public = stem.with_suffix(".pem"), stem.with_suffix(".pub")
    private.write_bytes(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, lock))
    form = pem.PublicFormat.SubjectPublicKeyInfo
    public.write_bytes(key.public_key().public_bytes(pem.Encoding.PEM, form))
    return private, public


@pytest.fixture
def keys(tmp_path):
    return key_pair(tmp_path / "key")


@pytest.fixture
def signed(model, keys, run):
    assert run("sign", model, "--key", keys[0]) == (0, f"wrote {model / 'model.sig'}\n", "")
    return model


def theirs(*arguments):
    from model_signing._cli import main

    return CliRunner().invoke(main, list(map(str, arguments))).exit_code


def test_they_verify_ours(signed, keys):
    command = "verify", "key", signed, "--signature", signed / "model.sig", "--public_key", keys[1]
    assert theirs(*command) == 0
    flip(signed / SHARD)
    assert theirs(*command) == 1


@pytest.mark.parametrize("git", ["--ignore-git-paths", "--no-ignore-git-paths"])
@pytest.mark.parametrize("inside", [False, True])
def test_we_verify_theirs(model, keys, tmp_path, inside, git):
    (model / ".gitattributes").touch()
    signature = (model if inside else tmp_path) / "model.sig"
    assert (
        theirs("sign", "key", model, git, "--signature", signature, "--private_key", keys[0]) == 0
    )
    assert found(model, key=keys[1], signature=signature) == set()
    signature.replace(model / "model.sig")
    assert found(model, key=keys[1]) == set()
    flip(model / SHARD)
    assert found(model, key=keys[1]) == {("signature", "model.sig"), ("changed", SHARD)}


@pytest.mark.parametrize("algorithm", ["sha256", "blake2", "blake3"])
@pytest.mark.parametrize("method", ["use_file_serialization", "use_shard_serialization"])
def test_their_other_ways_to_hash(model, keys, method, algorithm):
    hashing = getattr(model_signing.hashing.Config(), method)(hashing_algorithm=algorithm)
    config = model_signing.signing.Config().use_elliptic_key_signer(private_key=keys[0])
    config.set_hashing_config(hashing).sign(model, model / "model.sig")
    assert found(model, key=keys[1]) == set()
    flip(model / SHARD)
    assert ("changed", SHARD) in found(model, key=keys[1])


def test_weights_that_a_signature_leaves_out_do_not_pass(model, keys):
    options = "--signature", model / "model.sig", "--ignore-paths", model / SHARD
    assert theirs("sign", "key", model, "--private_key", keys[0], *options) == 0
    assert found(model, key=keys[1]) == {("unchecked", SHARD)}


@pytest.mark.parametrize(
    ("kind", "name"), [("changed", SHARD), ("missing", "config.json"), ("unlisted", "new.py")]
)
def test_a_changed_missing_or_added_file_is_named(signed, keys, run, kind, name):
    assert run("verify", signed, "--key", keys[1])[0] == 0
    if name == SHARD:
        flip(signed / name)
    elif (signed / name).exists():
        (signed / name).unlink()
    else:
        (signed / name).touch()
    status, output, _ = run("verify", signed, "--key", keys[1])
    assert status == 1
    assert f"{kind}: {name}: " in output


def test_another_key_or_no_signature_exits_1(signed, keys, tmp_path, run):
    assert run("verify", signed, "--key", key_pair(tmp_path / "other")[1])[0] == 1
    whole = (signed / "model.sig").read_bytes()
    forged = whole.replace(b'"sig":"M', b'"sig":"N').replace(b'"sig": "M', b'"sig": "N')
    for damaged in (b"", b"[]", b"[" * 100_000, whole[:-9], forged):
        (signed / "model.sig").write_bytes(damaged)
        assert run("verify", signed, "--key", keys[1])[0] == 1
    (signed / "model.sig").unlink()
    hash_files(signed, write=True)
    status, output, _ = run("verify", signed, "--key", keys[1])
    assert status == 1
    assert "no signature" in output


def test_the_limit_on_a_signature(signed, keys):
    path = signed / "model.sig"
    path.write_bytes(path.read_bytes().ljust(100_000_000))
    assert inert.verify(signed, key=keys[1])
    path.write_bytes(path.read_bytes() + b" ")
    (problem,) = inert.verify(signed, key=keys[1]).problems
    assert "the limit is 100,000,000" in problem.detail


def test_an_unchecked_signature_is_said_to_be_so(model, keys, run):
    hash_files(model, write=True)
    for _ in range(2):  # signing again does not sign the old signature
        run("sign", model, "--key", keys[0])
    status, output, _ = run("verify", model)
    assert status == 0
    assert "'model.sig' was not checked" in output
    assert "not checked" not in run("verify", model, "--key", keys[1])[1]
    assert inert.verify(model, key=keys[1])


def test_a_signature_without_its_key_is_nothing_to_check_against(signed, run):
    status, _, errors = run("verify", signed)
    assert status == 2
    assert "'model.sig' was not checked" in errors


def test_one_file(model, keys, run):
    assert run("sign", model / SHARD, "--key", keys[0])[0] == 0
    options = "--signature", model / f"{SHARD}.sig", "--public_key", keys[1]
    assert theirs("verify", "key", model / SHARD, *options) == 0
    assert found(model / SHARD, key=keys[1]) == set()
    flip(model / SHARD)
    assert found(model / SHARD, key=keys[1]) == {("signature", f"{SHARD}.sig"), ("changed", SHARD)}


def test_the_hub_s_cache_links_work_and_others_do_not(signed, keys, tmp_path):
    repo = tmp_path / "models--org--repo"
    (repo / "blobs").mkdir(parents=True)
    (repo / "snapshots").mkdir()
    snapshot = signed.rename(repo / "snapshots" / "abc")
    (snapshot / SHARD).symlink_to((snapshot / SHARD).rename(repo / "blobs" / "1"))
    assert found(snapshot, key=keys[1]) == set()
    (snapshot / "more").symlink_to(tmp_path)
    assert ("outside", "more") in found(snapshot, key=keys[1])


def test_a_key_with_a_password(model, tmp_path, run, monkeypatch):
    private, public = key_pair(tmp_path / "locked", password=b"dummy")
    assert "password" in run("sign", model, "--key", private)[2]
    monkeypatch.setenv("INERT_KEY_PASSWORD", "dummy")
    assert run("sign", model, "--key", private)[0] == 0
    assert inert.verify(model, key=public)


def test_what_cannot_be_done_exits_2(signed, keys, tmp_path, run, monkeypatch):
    edwards = key_pair(tmp_path / "edwards", ed25519.Ed25519PrivateKey.generate())
    for arguments, message in [
        (["sign", signed, "--key", keys[1]], "not a private key"),
        (["sign", signed, "--key", edwards[0]], "P-256"),
        (["sign", signed, "--key", tmp_path / "nothing"], "nothing: "),
        (["sign", signed / INDEX, "--key", keys[0]], "give the folder"),
        (["sign", signed, "--key", keys[0], "--signature", keys[0]], "would replace"),
        (["sign", signed, "--key", keys[0], "--signature", signed / SHARD], "would replace"),
        (["sign", tmp_path, "--key", keys[0]], "published with the model"),
        (["verify", signed, "--key", keys[0]], "not a public key"),
        (["verify", signed, "--key", edwards[1]], "P-256"),
    ]:
        status, _, errors = run(*arguments)
        assert status == 2, arguments
        assert message in errors
    monkeypatch.setitem(sys.modules, "model_signing", None)
    assert "'sign' extra" in run("sign", signed, "--key", keys[0])[2]


def test_a_folder_s_signature_is_no_alarm_for_one_file(signed, keys, run):
    file, signature = signed / SHARD, signed / "model.sig"
    assert "needs the folder and --key" in str(inert.verify(file, structure_only=True).notes)
    for options, cure in [({}, "the whole folder"), ({"signature": signature}, "that folder")]:
        (problem,) = inert.verify(file, key=keys[1], **options).problems
        assert f"verify {cure}" in problem.detail
    assert run("sign", file, "--key", keys[0], "--signature", signature)[0] == 0
    assert "verify that file" in run("verify", signed, "--key", keys[1])[1]
