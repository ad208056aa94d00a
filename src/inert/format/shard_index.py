"""The Hub's layout of a sharded checkpoint: file names, and the index from tensor to shard."""

import json
import re
from collections.abc import Callable, Mapping

from inert.errors import FormatError, quote
from inert.format.text import parse_json

MAX_INDEX_BYTES = 100_000_000
SINGLE_NAME = "model.safetensors"
INDEX_NAME = "model.safetensors.index.json"
SHARD_NAME = re.compile(r"model-\d{5,}-of-\d{5,}\.safetensors")
_NUMBERED = re.compile(r"(.*-)(\d{5})(-of-(\d{5})\b.*)")
# transformers and diffusers put a variant's name, such as fp16, on either side of `index`.
_ANY_INDEX = re.compile(r"\.safetensors(\.[\w-]+)?\.index(\.[\w-]+)?\.json\Z", re.IGNORECASE)


def is_safetensors_index(path: str) -> bool:
    return _ANY_INDEX.search(path) is not None


def shard_names(count: int) -> list[str]:
    if count == 1:
        return [SINGLE_NAME]
    return [f"model-{number:05}-of-{count:05}.safetensors" for number in range(1, count + 1)]


def missing_neighbours(path: str, exists: Callable[[str], object]) -> list[str]:
    """Name the absent shards just before and after a numbered one, for when it has no index."""
    if (match := _NUMBERED.fullmatch(path)) is None:
        return []
    number, count = int(match[2]), int(match[4])
    names = {n: f"{match[1]}{n:05}{match[3]}" for n in (0, number - 1, number + 1)}
    last = count - 1 if exists(names[0]) else count  # some publishers count from zero
    return [name for n, name in names.items() if 0 < n <= last and not exists(name)]


def encode_index(weight_map: Mapping[str, str], total_size: int) -> bytes:
    index = {"metadata": {"total_size": total_size}, "weight_map": weight_map}
    return f"{json.dumps(index, indent=2, sort_keys=True)}\n".encode()


def decode_index(raw: bytes) -> dict[str, str]:
    """Read which shard holds each tensor. Every shard's path stays inside the index's folder."""
    try:
        index = parse_json(raw)
    except FormatError as error:
        raise FormatError(f"invalid shard index: {error}; fetch it again") from None
    weight_map = index.get("weight_map") if isinstance(index, dict) else None
    if not isinstance(weight_map, dict):
        raise FormatError(
            "this JSON file is not a shard index: it has no 'weight_map' object; "
            "open the model's folder, or its *.index.json"
        )
    paths: dict[str, str] = {}
    for name, shard in weight_map.items():
        if not isinstance(shard, str):
            raise FormatError(f"the index maps {quote(name)} to {quote(shard)}, not to a file name")
        if shard not in paths:
            paths[shard] = inner_path(shard)
    return {name: paths[shard] for name, shard in weight_map.items()}


def inner_path(path: str) -> str:
    """Normalise a relative path that a file gave, refusing one that could leave its folder."""
    parts = [part for part in re.split(r"[/\\]", path) if part not in ("", ".")]
    if ".." in parts or path.startswith(("/", "\\")) or ":" in path:
        raise FormatError(f"the path {quote(path)} leaves the folder, so it is not followed")
    if not parts or not path.isprintable():
        raise FormatError(f"the path {quote(path)} is not a usable file name")
    return "/".join(parts)
