"""Find a model folder's checkpoints by the names that the Hub's libraries load."""

import re
from typing import NamedTuple

from inert.checkpoint.discovery import NUMBERED, is_hidden
from inert.checkpoint.shards import read_index
from inert.errors import FormatError, UsageError, listing, quote
from inert.jobs.containers.detection import detect
from inert.storage.folder import Folder
from inert.storage.source import Source

_NAME = re.compile(
    # model.non-ema has a variant, and Llama-3.1-8B has none.
    r"(?P<stem>.+?)(?P<variant>\.\w+|(?<=model)\.[\w-]+)?\.(?P<kind>safetensors|bin|pt|pth|pdparams)"
    r"(?P<index>(?P<before>\.[\w-]+)?\.index(?P<after>\.[\w-]+)?\.json)?",
    re.IGNORECASE,
)
_USUAL_VARIANT = re.compile(r"(fp|bf)\d+|(non?[-_]?)?ema")
_LOADED_PICKLE = re.compile(r"\w*pytorch_model|adapter_model", re.IGNORECASE)
_TRAINER_FILE = re.compile(r"training_args|optimizer|scheduler|scaler|rng_state")


class Weights(NamedTuple):
    """One checkpoint of a folder, and the name that its safetensors have there."""

    path: str  # of its one file or its index
    shards: frozenset[str] = frozenset()
    stem: str = "model"  # with its subfolder
    variant: str = ""  # such as ".fp16"


def file_inside(folder: Folder, path: str) -> Source:
    require_inside(folder, path)
    return folder.file(path)


def require_inside(folder: Folder, path: str) -> None:
    if folder.escapes(path):
        raise FormatError(
            f"{folder.name}: {quote(path)} is a link that leaves the folder, so it is not "
            "followed; put a copy of its target in its place, or remove it"
        )


def find_weights(folder: Folder, files: list[str]) -> list[Weights]:
    """Where a model is there twice, take what `from_pretrained` would."""
    files = [path for path in files if not is_hidden(path)]
    ranked: list[tuple[tuple[bool, int], Weights]] = []
    present = set(files)
    for path in files:
        parent = path[: path.rfind("/") + 1]
        name = _NAME.fullmatch(path, len(parent))
        if name is None:
            continue
        is_pickle = name["kind"].lower() != "safetensors"
        if name["index"] or not is_pickle or _LOADED_PICKLE.fullmatch(name["stem"]):
            shards = read_index(file_inside(folder, path)).values() if name["index"] else ()
            stem = re.sub(r"(?i)pytorch_model$", "model", name["stem"], count=1)
            stem = name["stem"] if name["stem"].startswith("diffusion_") else stem
            variant = name["variant"] or name["before"] or name["after"] or ""
            weights = Weights(path, frozenset(parent + s for s in shards), parent + stem, variant)
            # Where an earlier save left both, diffusers takes the shards and the others the file.
            rank = 0
            if name["index"]:
                rank = -1 if stem.startswith("diffusion_") and weights.shards <= present else 1
            ranked.append(((is_pickle, rank), weights))
    listed = {shard for _, weights in ranked for shard in weights.shards}
    best: dict[tuple[str, str], Weights] = {}
    for _, weights in sorted(ranked):
        if weights.path not in listed and not NUMBERED.search(weights.path):
            best.setdefault((weights.stem, weights.variant), weights)
    _require_indexes(folder, files, {weights.path.rpartition("/")[0] for weights in best.values()})
    return sorted(best.values()) or _only_container(folder, files)


def lone_weights(path: str) -> Weights:
    """Name a file or index that is given by itself, so that it replaces only its own kind."""
    stem, *tags = re.split(r"[/\\]", path)[-1].split(".")
    if stem not in ("model", "pytorch_model", "diffusion_pytorch_model", "adapter_model"):
        return Weights(path)
    # Any other tag, such as a step, marks new weights for the model itself.
    variant = next((f".{tag}" for tag in tags if _USUAL_VARIANT.fullmatch(tag)), "")
    return Weights(path, frozenset(), stem.removeprefix("pytorch_"), variant)


def _require_indexes(folder: Folder, files: list[str], served: set[str]) -> None:
    for path in files:
        parent, _, name = path.rpartition("/")
        if parent not in served and NUMBERED.search(name) and _NAME.fullmatch(name):
            raise FormatError(
                f"{folder.name}: the shard {quote(path)} has no index; fetch its *.index.json, "
                "or give one shard by itself"
            )


def _only_container(folder: Folder, files: list[str]) -> list[Weights]:
    """Take a checkpoint with an unusual name, such as model.ckpt, if it is the only one."""
    tops = [path for path in files if "/" not in path and not _TRAINER_FILE.match(path)]
    found = [path for path in tops if _is_container(folder, path)]
    if len(found) > 1:
        raise UsageError(
            f"{folder.name}: the folder holds several checkpoints; give one of {listing(found)}"
        )
    return [Weights(path) for path in found]


def _is_container(folder: Folder, path: str) -> bool:
    try:
        return detect(file_inside(folder, path)) is not None
    except IsADirectoryError:  # a link to a folder
        return False
