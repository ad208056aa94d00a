"""`inert.torch`, and the undocumented names of the reference that libraries import."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import torch

from inert.frameworks.torch import TORCH_DTYPES, region_of
from inert.torch import *  # noqa: F403

from ._safetensors_rust import *  # noqa: F403

_TYPES = dict(TORCH_DTYPES)
_SIZE = {dtype: dtype.itemsize for dtype in _TYPES.values()}


def _getdtype(dtype_str: str) -> torch.dtype:
    return _TYPES[dtype_str]


def storage_ptr(tensor: torch.Tensor) -> int:
    """Give the address of a tensor's storage, or 0 if its kind has none."""
    try:
        return int(tensor.untyped_storage().data_ptr())
    except NotImplementedError:
        return 0


def storage_size(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage().nbytes())


def _is_complete(tensor: torch.Tensor) -> bool:
    return (tensor.data_ptr(), tensor.nbytes) == (storage_ptr(tensor), storage_size(tensor))


def _to_ndarray(tensor: torch.Tensor) -> tuple[Any, torch.Tensor]:
    """Give a tensor's values as flat bytes, and the tensor whose memory those are."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    data = tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)
    return np.from_dlpack(data), tensor  # `numpy()` would forbid resizing the tensor ever after


def _find_shared_tensors(state_dict: Mapping[str, torch.Tensor]) -> list[set[str]]:
    """Group the names whose bytes overlap. A tensor that shares with none is a group of one."""
    spans: defaultdict[Hashable, list[tuple[int, int, str]]] = defaultdict(list)
    for name, tensor in state_dict.items():
        if not tensor.is_meta and storage_ptr(tensor) and storage_size(tensor):
            region = region_of(tensor)
            spans[region.device, storage_ptr(tensor)].append((region.start, region.end, name))
    groups: list[set[str]] = []
    for in_one_storage in spans.values():
        reach = 0
        for start, end, name in sorted(in_one_storage):
            if start >= reach:
                groups.append(set())
            groups[-1].add(name)
            reach = max(reach, end)
    return groups


def _remove_duplicate_names(
    state_dict: Mapping[str, torch.Tensor],
    *,
    preferred_names: Iterable[str] | None = None,
    discard_names: Iterable[str] | None = None,
) -> dict[str, list[str]]:
    """Map each name to keep to the names that it makes redundant, by holding all of their bytes."""
    preferred, discarded = set(preferred_names or ()), set(discard_names or ())
    redundant = defaultdict(list)
    for group in _find_shared_tensors(state_dict):
        regions = {name: region_of(state_dict[name]) for name in group}
        span = min(r.start for r in regions.values()), max(r.end for r in regions.values())
        whole = [name for name, r in regions.items() if r.dense and (r.start, r.end) == span]
        if whole and len(group) > 1:
            kept = min(whole, key=lambda n: (0 if n in preferred else 1 + (n in discarded), n))
            redundant[kept] = sorted(group - {kept})
    return redundant
