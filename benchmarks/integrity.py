"""Checking cached files, against one SHA-256 pass over them with hashlib."""

import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import inert
from benchmarks.harness import Row, hub_model, race, timed
from inert.jobs.integrity.hashing import hash_files


def sha256_pass(paths: list[Path]) -> dict[str, str]:
    digests = {}
    for path in paths:
        with open(path, "rb") as file:
            digests[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def verifying(what: str, path: Path, target: float) -> Row:
    assert inert.verify(path)
    jobs = {
        "inert": timed(lambda: inert.verify(path)),
        "hashlib": timed(lambda: sha256_pass([path])),
    }
    row = race(f"verify embedded checksums, {what}", jobs, target)
    path.unlink()
    return row


def hashing(what: str, folder: Path, target: float | None = None, note: str = "") -> Row:
    files = sorted(folder.iterdir())
    assert hash_files(folder) == sha256_pass(files)
    jobs = {
        "inert": timed(lambda: hash_files(folder)),
        "hashlib": timed(lambda: sha256_pass(files)),
    }
    row = race(f"hash {what}", jobs, target, note=note)
    shutil.rmtree(folder)
    return row


def run(scratch: Path) -> Iterator[Row]:
    tensors = inert.open(hub_model("openai-community/gpt2")).lazy()
    path = scratch / "checksummed.safetensors"
    inert.save(tensors, path, checksums=True)
    yield verifying("GPT-2, 548 MB", path, 3)
    rows = np.random.default_rng(0).random((30_000, 2048))
    inert.save({f"layers.{n}.weight": row for n, row in enumerate(rows)}, path, checksums=True)
    yield verifying("30,000 tensors of 16 KB", path, 2)

    (folder := scratch / "small-files").mkdir()
    for number in range(5000):
        (folder / f"{number}.dat").write_bytes(rows[number, :512])
    yield hashing(
        "5,000 files of 4 KB", folder, note="inert also checks each file's links and version"
    )

    # Shards of one size, as those of a large model nearly are.
    folder, values = scratch / "four-shards", np.random.default_rng(0).random(25_000_000)
    inert.save({f"layer.{n}": values for n in range(4)}, folder, max_shard_size=values.nbytes)
    yield hashing("4 shards, 800 MB", folder, 1.7)
