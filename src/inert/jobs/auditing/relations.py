"""The checks that span several files: indexes against what they name, and copies of templates."""

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

from inert.errors import FormatError, listing, quote
from inert.format.shard_index import inner_path, missing_neighbours
from inert.jobs.auditing.files import FileAudit
from inert.jobs.auditing.rules import Hit
from inert.jobs.downloads import BOOKKEEPING


def check_index(
    path: str, weight_map: Mapping[str, Any], files: Mapping[str, FileAudit] | None
) -> Iterator[Hit]:
    """Check where an index points and, given its folder's `files`, what lies there."""
    shards: dict[str, list[str]] = {}
    for tensor, shard in weight_map.items():
        if not isinstance(shard, str):
            yield Hit("broken-file", f"{quote(shard)} is no file name", _place(tensor))
            return
        shards.setdefault(shard, []).append(tensor)
    for shard, tensors in shards.items():
        place = _place(tensors[0])
        try:
            target = posixpath.join(posixpath.dirname(path), inner_path(shard))
        except FormatError as error:
            yield Hit("index-escape", str(error), place)
            continue
        if target.lower().startswith(BOOKKEEPING):
            yield Hit("index-escape", f"{quote(shard)} is among the download's records", place)
            continue
        if "safetensors" not in posixpath.basename(path).lower():
            continue  # the index of a pickle checkpoint, whose shards are findings themselves
        file = files.get(target) if files else None
        # transformers gives a shard to torch.load unless its name ends exactly so.
        if not shard.endswith(".safetensors"):
            yield Hit("index-pickle", f"the shard {quote(shard)}", place)
        elif files and file is None:
            yield Hit("broken-file", f"the shard {quote(shard)} is missing", place)
        elif file and any(rule.startswith("pickle") for rule in file.counts):
            yield Hit("index-pickle", f"the shard {quote(shard)} holds a pickle", place)
        elif file and file.tensors is not None and (lost := set(tensors) - file.tensors):
            evidence = f"the shard {quote(shard)} does not hold {listing(sorted(lost), 5)}"
            yield Hit("broken-file", evidence, place)


def check_numbering(files: Mapping[str, FileAudit]) -> Iterator[tuple[str, Hit]]:
    """Find the gaps among numbered shards that have no index to tell."""
    listed = {
        posixpath.join(posixpath.dirname(path), shard)
        for path, file in files.items()
        for shard in set(map(str, (file.weight_map or {}).values()))
    }
    for path, file in files.items():
        if file.tensors is not None and path not in listed:
            for other in missing_neighbours(path, files.__contains__):
                yield path, Hit("broken-file", f"the shard {quote(other)} is missing")


def _place(tensor: str) -> str:
    return f"weight_map[{quote(tensor, 80)}]"


def check_pipeline(
    path: str, pipeline: Mapping[str, Any], files: Mapping[str, FileAudit]
) -> Iterator[Hit]:
    """diffusers runs `COMPONENT/LIBRARY.py` in place of the library, even of its own."""
    for component, value in pipeline.items():
        if isinstance(value, list) and value and isinstance(value[0], str):
            script = posixpath.join(posixpath.dirname(path), component, f"{value[0]}.py")
            if posixpath.normpath(script) in files:
                yield Hit("remote-code", f"it would run {quote(script)}", quote(component, 60))


def check_copies(files: Mapping[str, FileAudit]) -> Iterator[tuple[str, Hit]]:
    """Compare each template with the first one of the same name for the same model."""
    first: dict[tuple[str, str | None], tuple[str, bytes]] = {}
    for path, file in files.items():
        folder = posixpath.dirname(path).removesuffix("additional_chat_templates").rstrip("/")
        for template, digest in file.templates:
            other, expected = first.setdefault((folder, template.name), (path, digest))
            if digest != expected:
                evidence = (
                    f"the template {quote(template.name)} differs from that in {quote(other)}"
                )
                yield path, Hit("template-mismatch", evidence, template.place)
