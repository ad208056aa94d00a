"""`inert hash`, and the text of SHA256SUMS."""

import hashlib
import json
import random
import subprocess

import pytest
from integrity.damage import SHARD, found
from remote.server import contents
from support import linux_only

from inert.errors import FormatError
from inert.jobs.integrity import sums
from inert.jobs.integrity.hashing import hash_files

DIGEST = hashlib.sha256(b"").hexdigest()


def test_every_file_of_a_folder(model, run):
    (model / "empty").touch()
    (model / "large").write_bytes(random.Random(0).randbytes(3_000_001))
    want = {name: hashlib.sha256(data).hexdigest() for name, data in contents(model).items()}
    text = "".join(f"{want[name]}  {name}\n" for name in sorted(want))
    assert run("hash", model) == (0, text, "")
    assert not (model / "SHA256SUMS").exists()
    assert json.loads(run("hash", model, "--json")[1]) == want
    for _ in range(2):  # the list never lists itself
        assert run("hash", model, "--write") == (0, text, "")
        assert (model / "SHA256SUMS").read_bytes() == text.encode()
    path = (model / SHARD).as_posix()  # a backslash would be escaped
    assert run("hash", path)[1] == f"{want[SHARD]}  {path}\n"


@linux_only
@pytest.mark.parametrize("style", [[], ["--binary"], ["--tag"]])
def test_sha256sum_and_inert_read_each_other(model, style):
    for name in ["back\\slash", "new\nline", " space", "*star", "a:b", "(a) = b"]:
        (model / name).write_text(name)
    names = sorted(contents(model))
    hash_files(model, write=True)
    subprocess.run(["sha256sum", "--check", "--strict", "SHA256SUMS"], cwd=model, check=True)
    theirs = subprocess.check_output(["sha256sum", *style, *names], cwd=model)
    if not style:
        assert (model / "SHA256SUMS").read_bytes() == theirs
    (model / "SHA256SUMS").write_bytes(theirs)
    assert found(model) == set()


def test_any_name_survives_the_text():
    rng = random.Random(0)
    names = (
        "".join(rng.choices("an r\\\n\r*#é\udcff\u2028", k=rng.randint(1, 6))) for _ in range(999)
    )
    digests = dict.fromkeys(names, DIGEST)
    assert sums.decode(sums.encode(digests)) == digests


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{DIGEST}  a\r\n",
        f"{DIGEST.upper()} *./a",
        f"# made by hand\n\n{DIGEST} a\n{DIGEST}  a\n\n",
        f"SHA256(a)= {DIGEST}\n",
    ],
)
def test_lists_as_people_save_them(text):
    assert sums.decode(text.encode()) == {"a": DIGEST}


@pytest.mark.parametrize(
    "raw",
    [
        f"\n{DIGEST[:32]}  a\n".encode(),
        f"{DIGEST}  a\n{'0' * 64}  ./a\n".encode(),
        f"#\n{DIGEST}  a\n".encode("utf-16-le"),
    ],
)
def test_a_bad_line_is_named(raw):
    with pytest.raises(FormatError, match="line 2"):
        sums.decode(raw)


def test_bookkeeping_is_left_out(model):
    before = hash_files(model)
    for path in (".git/HEAD", ".cache/huggingface/download/x.metadata", ".hidden"):
        (model / path).parent.mkdir(parents=True, exist_ok=True)
        (model / path).touch()
    assert hash_files(model) == {**before, ".hidden": DIGEST}


def test_progress_reaches_the_total(model):
    calls = []
    hash_files(model, progress=lambda *call: calls.append(call))
    assert calls[-1] == (sum(map(len, contents(model).values())),) * 2


def test_what_cannot_be_hashed(model, tmp_path, run):
    (tmp_path / "empty").mkdir()
    (tmp_path / "secret").touch()
    (model / "link").symlink_to(tmp_path / "secret")
    for arguments, message in [
        ([model / SHARD, "--write"], "give the folder"),
        ([tmp_path / "empty"], "no file to hash"),
        ([tmp_path / "nothing"], "No such file"),
        ([model], "link out of the folder"),
    ]:
        status, output, errors = run("hash", *arguments)
        assert (status, output) == (2, "")
        assert message in errors
