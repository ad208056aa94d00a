"""Checking cached files, against one SHA-256 pass over them with hashlib."""

import hashlib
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


def run(scratch: Path) -> Iterator[Row]:
    tensors = inert.open(hub_model("openai-community/gpt2")).lazy()
    path = scratch / "checksummed.safetensors"
    inert.save(tensors, path, checksums=True)
    assert inert.verify(path)
    yield race(
        "verify embedded checksums, GPT-2, 548 MB",
        {"inert": timed(lambda: inert.verify(path)), "hashlib": timed(lambda: sha256_pass([path]))},
        target=3,
    )
    path.unlink()

    # Shards of one size, as those of a large model nearly are.
    folder, values = scratch / "four-shards", np.random.default_rng(0).random(25_000_000)
    inert.save({f"layer.{n}": values for n in range(4)}, folder, max_shard_size=values.nbytes)
    files = sorted(folder.iterdir())
    assert len(files) == 5 and hash_files(folder) == sha256_pass(files)
    yield race(
        "hash 4 shards, 800 MB",
        {"inert": timed(lambda: hash_files(folder)), "hashlib": timed(lambda: sha256_pass(files))},
        target=1.7,
    )
    for file in files:
        file.unlink()
