"""Find the one checkpoint in a folder. Where there could be doubt, list the choices."""

import errno
import os
import re

from inert.checkpoint.shards import read_index
from inert.errors import FormatError, SafetensorError, UsageError, also, listing
from inert.format.shard_index import is_safetensors_index
from inert.storage.folder import Folder
from inert.storage.locate import is_url

NUMBERED = re.compile(r"-\d{5,}-of-\d{5,}")
_PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl", ".pdparams", ".npz")


def is_index(path: str) -> bool:
    return (path.partition("?")[0] if is_url(path) else path).lower().endswith(".json")


def names_index(source: str) -> bool:
    """Tell whether a user's path or URL is that of an index, and not of a folder named like one."""
    return is_index(source) and not os.path.isdir(source)


def is_hidden(path: str) -> bool:
    return path.startswith(".") or "/." in path


def find_checkpoint(folder: Folder) -> str:
    """Give the path of the folder's index or of its only weights file."""
    files = _visible(folder.files())
    choices = _choices(folder, files)
    if len(choices) != 1 or "model_index.json" in files:  # a pipeline keeps models in subfolders
        files = _visible(folder.files(recursive=True))
        choices = _choices(folder, files)
    if len(choices) == 1 and "/" not in choices[0]:
        return choices[0]
    if choices:
        raise UsageError(
            f"{folder.name}: the folder holds several models or variants, or keeps them in "
            f"subfolders; open one of {listing(choices, 50)}"
        )
    raise _nothing_found(folder, files)


def _visible(paths: list[str]) -> list[str]:
    return [path for path in paths if not is_hidden(path)]


def _is_weights(path: str) -> bool:
    return path.lower().endswith(".safetensors")


def _choices(folder: Folder, files: list[str]) -> list[str]:
    indexes = list(filter(is_safetensors_index, files))
    singles = [path for path in files if _is_weights(path) and not NUMBERED.search(path)]
    for index in indexes if singles else ():  # an index may name its shards in any way
        prefix = index[: index.rfind("/") + 1]
        shards = {prefix + shard for shard in read_index(folder.file(index)).values()}
        singles = [path for path in singles if path not in shards]
    return sorted(indexes + singles)


def _nothing_found(folder: Folder, files: list[str]) -> SafetensorError:
    if shards := [path for path in files if _is_weights(path)]:
        return FormatError(
            f"{folder.name}: the folder has shards ({listing(shards, 3)}) but their index is "
            "missing; fetch its *.safetensors.index.json, or open one shard by itself"
        )
    if pickles := [path for path in files if path.lower().endswith(_PICKLES)]:
        return FormatError(
            f"{folder.name}: the folder has no safetensors, only what may be pickle checkpoints "
            f"({listing(pickles, 3)}); convert them safely with `inert convert`"
        )
    return also(FileNotFoundError, errno.ENOENT, "No safetensors in this folder", folder.name)
