"""The drop-in for `safetensors.torch`."""

import os
from collections.abc import Mapping
from typing import Any

import torch

from inert.dropin.reading import load_bytes, load_path
from inert.dropin.writing import Metadata, save_bytes, save_path
from inert.errors import also, listing
from inert.frameworks.base import Region
from inert.frameworks.sharing import holders, overlapping, partly_overlapping
from inert.frameworks.torch import region_of

__all__ = ["load", "load_file", "load_model", "save", "save_file", "save_model"]


def save(tensors: Mapping[str, torch.Tensor], metadata: Metadata = None) -> bytes:
    """Give the content of a file that holds these tensors."""
    return save_bytes(tensors, metadata)


def save_file(
    tensors: Mapping[str, torch.Tensor], filename: str | os.PathLike[str], metadata: Metadata = None
) -> None:
    """Save tensors to a file, which is replaced only if the save succeeds."""
    save_path(tensors, filename, metadata)


def load(data: bytes | bytearray | memoryview) -> dict[str, torch.Tensor]:
    """Read every tensor from a file's content."""
    return load_bytes(data, "torch")


def load_file(
    filename: str | os.PathLike[str], device: Any = "cpu", *, backend: str = "mmap"
) -> dict[str, torch.Tensor]:
    """Read every tensor of a file: copy-on-write views, or copies if `backend` is "pread"."""
    return load_path(filename, "torch", device, backend)


def save_model(
    model: torch.nn.Module,
    filename: str | os.PathLike[str],
    metadata: Metadata = None,
    force_contiguous: bool = True,
) -> None:
    """Save a model, storing tied tensors once and noting the dropped names in the metadata.

    Tensors of any strides can be saved, so `force_contiguous` changes nothing.
    """
    state = model.state_dict()
    regions = _regions(state)
    dropped = {name: kept for name, kept in holders(regions, regions).items() if kept != name}
    if dropped:
        metadata = {**dropped, **(metadata or {})}
    save_path({name: t for name, t in state.items() if name not in dropped}, filename, metadata)


def load_model(
    model: torch.nn.Module,
    filename: str | os.PathLike[str],
    strict: bool = True,
    device: Any = "cpu",
    *,
    backend: str = "mmap",
) -> tuple[set[str], list[str]]:
    """Load a file into a model, tied tensors included. Give the missing and unexpected names."""
    stored = load_file(filename, device, backend=backend)
    state = model.state_dict()
    regions = _regions(state)
    filled = {name: region for name, region in regions.items() if name in stored}
    tied = holders(regions, filled)
    views = {name: state[name] for name in partly_overlapping(filled)}
    del state  # it may hold a copy of the whole model, as FSDP's does
    absent, unexpected = model.load_state_dict(stored, strict=False)
    missing = {name for name in absent if name not in tied}
    # A tied tensor can take only one set of values, so a second, different one is left over.
    unexpected += [
        name
        for name, kept in tied.items()
        if name in stored
        and regions[name] == regions[kept]
        and not _same(stored[name], stored[kept])
    ]
    # Views that overlap in other ways show what was overwritten once they are loaded.
    unexpected += [
        name
        for name, view in views.items()
        if name not in unexpected and not _same(view, stored[name].to(view))
    ]
    if strict and (missing or unexpected):
        lines = [f"Error(s) in loading state_dict for {type(model).__name__} from {filename}:"]
        for kind, names in (("Missing", missing), ("Unexpected", unexpected)):
            if names:
                lines.append(f"{kind} key(s) in state_dict: {listing(sorted(names), len(names))}")
        raise also(RuntimeError, "\n    ".join(lines))
    return missing, unexpected


def _regions(state: Mapping[str, Any]) -> dict[str, Region]:
    """Find where those tensors live that share memory with another."""
    regions = {
        name: region_of(tensor)
        for name, tensor in state.items()
        if isinstance(tensor, torch.Tensor) and tensor.layout is torch.strided and tensor.data_ptr()
    }
    return overlapping(regions)


def _same(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Compare bits, so that a NaN equals itself."""
    if a is b or (a.dtype, a.shape) != (b.dtype, b.shape):
        return a is b
    flat = (t.contiguous().as_strided((t.numel(),), (1,)) for t in (a, b))
    return bool(torch.equal(*(t.view(torch.uint8) for t in flat)))
