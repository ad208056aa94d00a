"""Choose which of a checkpoint's tensors are its weights, and say why the rest are not."""

import re
from typing import Literal, NamedTuple

from inert.errors import UsageError, listing, quote
from inert.pickles.data import Global, name_of
from inert.pickles.rebuilding import BUILDERS
from inert.pickles.structure import Leaf
from inert.pickles.views import Absent, Tensor

LONE_NAME = "tensor"  # for a file that is one tensor, and so gives it no name

# These are the weights whatever lies beside them.
_STATE_DICTS = (
    "state_dict",
    "model_state_dict",
    "statedict",
    "net_state_dict",
    "network_state_dict",
)
_STRONG = (*_STATE_DICTS, "model", "model_state", "model_dict", "model_weights", "network_weights")
# These only where all else is the trainer's: {"weights": ..., "biases": ...} is one model.
_WEAK = ("module", "net", "network", "weights", "params", "state")
_OPTIMIZER = re.compile(r"optim|(?:^|_)opt(?:$|_)|adam|sched|scaler", re.IGNORECASE)
_TRAINING = re.compile(  # whole words, as "accent_encoder" is a part of a model
    r"(?<![a-z])(?:ema|rng|random|loss|acc|accuracy|epoch|step|iter|iteration|callback|metric)"
    r"(?:e?s)?(?![a-z])"
)
_USUAL = re.compile(
    r"collections\.OrderedDict|_codecs\.encode|builtins\.(?:set|frozenset|bytes|bytearray)"
    r"|torch\.(?:(?:cuda\.|storage\.)?\w+Storage|Size|device|Tensor|serialization\._get_layout)"
    r"|torch\.(?:bool|b?float\d\w*|q?u?int\d\w*|complex\d+|per_\w+_affine\w*|strided)"
    r"|torch\.jit\._pickle\.\w+|numpy\.(?:dtype|ndarray|_core\.multiarray\.scalar)"
)

Reason = Literal["optimizer", "entry", "attribute", "meta", "wrapper", "value"]


class Choice(NamedTuple):
    key: str | None  # the entry that was taken, if not the whole
    tensors: list[tuple[str, Tensor]]  # names may repeat
    left_out: list[tuple[Reason, str, str]]  # why, the entry that holds it, and its full name


def choose(leaves: list[Leaf], key: str | None = None, *, everything: bool = False) -> Choice:
    stored = [leaf for leaf in leaves if leaf.tensor and not isinstance(leaf.tensor, Absent)]
    if key is None and not everything:
        key = _obvious([leaf for leaf in stored if not leaf.is_attribute])
    prefix = "" if key is None else f"{key}."
    inside = [leaf for leaf in stored if f"{_name(leaf)}.".startswith(prefix)] if key else stored
    if key is not None and not (key and inside):
        entries = sorted({leaf.path[0] for leaf in stored if leaf.path})
        raise UsageError(
            f"no tensor lies under the key {quote(key)}; give a dotted path that starts with one "
            f"of {listing(entries)}, or use --all"
        )
    if not everything:  # a frozen TorchScript module has nothing but attributes
        inside = [leaf for leaf in inside if not leaf.is_attribute] or inside
    tensors = [
        (_name(leaf)[len(prefix) :] or (leaf.path or (LONE_NAME,))[-1], leaf.tensor)
        for leaf in inside
        if leaf.tensor
    ]
    taken = set(map(id, inside))
    return Choice(key, tensors, [_why(leaf, prefix) for leaf in leaves if id(leaf) not in taken])


def foreign(imports: list[Global]) -> list[str]:
    """Name the imports other than those that any state dict is made of."""
    return sorted(
        {str(n) for n in imports if name_of(n) not in BUILDERS and not _USUAL.fullmatch(name_of(n))}
    )


def _name(leaf: Leaf) -> str:
    return ".".join(leaf.path)


def _obvious(stored: list[Leaf]) -> str | None:
    path: list[str] = []
    while True:
        depth = len(path)
        if any(len(leaf.path) <= depth or leaf.module == depth for leaf in stored):
            break  # a module's children are its layers, whatever they are called
        groups = {leaf.path[depth] for leaf in stored if len(leaf.path) > depth + 1}
        found = [key for key in groups if key.lower() in (_STATE_DICTS if path else _STRONG)]
        if not found and not path:
            others = {leaf.path[0] for leaf in stored}
            found = [k for k in others if not _OPTIMIZER.search(k) and not _TRAINING.search(k)]
            if not all(key in groups and key.lower() in _WEAK for key in found):
                break
        if len(found) != 1:
            break
        path.append(found[0])
        stored = [leaf for leaf in stored if leaf.path[depth] == found[0]]
    return ".".join(path) or None


def _why(leaf: Leaf, prefix: str) -> tuple[Reason, str, str]:
    name = _name(leaf) or (LONE_NAME if leaf.tensor else "(the whole value)")
    if not f"{name}.".startswith(prefix):
        # The entry is the first step that leaves the path to the one that was taken.
        steps = (".".join(leaf.path[: n + 1]) for n in range(len(leaf.path)))
        entry = next((step for step in steps if not prefix.startswith(f"{step}.")), name)
        if leaf.tensor is None:
            return "value", "", name
        if not isinstance(leaf.tensor, Absent):
            return ("optimizer" if _OPTIMIZER.search(entry) else "entry"), entry, name
    if isinstance(leaf.tensor, Absent):
        return leaf.tensor.kind, "", name
    return ("attribute" if leaf.tensor else "value"), "", name
