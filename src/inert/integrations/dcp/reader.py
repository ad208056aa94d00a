"""`StorageReader`: each rank reads its own part of an ordinary checkpoint, into place."""

import dataclasses
import hashlib
import io
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import msgspec
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.planner import LoadItemType

from inert.checkpoint import carriers
from inert.checkpoint.file import TensorFile
from inert.checkpoint.filling import fill
from inert.checkpoint.mapping import Checkpoint
from inert.checkpoint.opening import open_checkpoint
from inert.checkpoint.windows import window
from inert.errors import FileChangedError, FormatError, TensorError, listing, quote
from inert.format.boxes import box_at, fits
from inert.format.entry import Entry
from inert.frameworks.torch import TORCH_DTYPES
from inert.integrations.dcp.futures import done
from inert.integrations.dcp.state import decode_state
from inert.storage.local.file import LocalFile
from inert.storage.locate import Options, path_of

_SAMPLE_BYTES = 1024
_SPREAD_SAMPLES = 32  # or one for each file, if there are more files


class _Fingerprint(NamedTuple):
    """Sums up a checkpoint, so that copies on each host's own disk agree."""

    heads: bytes  # each file's header and first values
    spread: bytes | None  # values from all over it; None where each would cost a request


class StorageReader(dcp.StorageReader):  # type: ignore[misc]
    """Pass it to `dcp.load` as `storage_reader`. Its arguments are those of `inert.open`."""

    _checkpoint: Checkpoint
    _state: dict[str, Any]

    def __init__(
        self, source: Any, *, verify: bool = True, storage_options: Options = None
    ) -> None:
        self._source = source
        self._verify = verify
        self._options = storage_options

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Any) -> bool:
        return path_of(checkpoint_id) is not None

    def reset(self, checkpoint_id: Any = None) -> None:
        if checkpoint_id is not None:
            self._source = checkpoint_id

    def read_metadata(self) -> Any:
        checkpoint = self._checkpoint = open_checkpoint(
            self._source, verify=self._verify, storage_options=self._options
        )
        self._state = decode_state(checkpoint.name, checkpoint.metadata)
        if both := [name for name in self._state if name in checkpoint]:
            raise FormatError(
                f"{checkpoint.name}: {listing(both)} is stored both as a tensor and as plain "
                "state; fetch the checkpoint again"
            )
        described = {name: dcp.BytesStorageMetadata() for name in self._state}
        for file in checkpoint.files():
            described |= {name: _describe(entry) for name, entry in file.entries.items()}
        return dcp.Metadata(described)

    def set_up_storage_reader(self, metadata: Any, is_coordinator: bool) -> None:
        """`read_metadata` has done it all."""

    def prepare_local_plan(self, plan: Any) -> Any:
        return dataclasses.replace(plan, storage_data=_fingerprint(self._checkpoint.files()))

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        for marks in zip(*(plan.storage_data for plan in plans), strict=True):
            known = [rank for rank, mark in enumerate(marks) if mark is not None]
            if odd := [rank for rank in known if marks[rank] != marks[known[0]]]:
                raise FileChangedError(
                    f"{self._checkpoint.name}: rank {odd[0]} sees another checkpoint than rank "
                    f"{known[0]}; give every rank the same one, and let any save to it finish first"
                )
        return plans

    def read_data(self, plan: Any, planner: Any) -> Any:
        # `fill` takes each name once, and a rank may hold several shards of one tensor.
        rounds, seen, plain = defaultdict(list), Counter[str](), []
        for item in plan.items:
            name = item.storage_index.fqn
            if item.type == LoadItemType.BYTE_IO:
                self._require_plain_target(item, planner)
                plain.append(item)
            else:
                rounds[seen[name]].append(item)
                seen[name] += 1
        with self._checkpoint:
            for items in rounds.values():
                self._read_tensors(items, planner)
        for item in plain:
            # The planner unpickles, so it gets a pickle made here, of values known to be plain.
            stream = io.BytesIO()
            torch.save(self._state[item.storage_index.fqn], stream)
            stream.seek(0)
            planner.load_bytes(item, stream)
        return done(None)

    def _require_plain_target(self, item: Any, planner: Any) -> None:
        target = getattr(planner, "state_dict", {}).get(item.dest_index.fqn)
        if isinstance(target, torch.Tensor):
            raise TensorError(
                f"{self._checkpoint.name}: {quote(item.storage_index.fqn)} is stored as plain "
                "state, not as a tensor; give it a plain value such as None to load into"
            )

    def _read_tensors(self, items: list[Any], planner: Any) -> None:
        homes = {item.storage_index.fqn: self._window(item) for item in items}
        tensors = {item.storage_index.fqn: planner.resolve_tensor(item).detach() for item in items}

        def position(name: str) -> tuple[str, int]:
            file = self._checkpoint.file_of(name)
            return file.name, file.entries[name].data_offsets[0]

        in_order = {name: homes[name] for name in sorted(homes, key=position)}
        fill(self._checkpoint.name, in_order, tensors, strict=True)
        for item in items:
            planner.commit_tensor(item, tensors[item.storage_index.fqn])

    def _window(self, item: Any) -> TensorFile:
        name = item.storage_index.fqn
        file, box = self._checkpoint.file_of(name), box_at(item.storage_offsets, item.lengths)
        if not fits(box, shape := _shape(file.entries[name])):
            raise TensorError(
                f"{file.name}: the planner asks for {list(item.lengths)} values at "
                f"{list(item.storage_offsets)} of tensor {quote(name)}, which is {list(shape)}"
            )
        return window(file, name, box)


def _shape(entry: Entry) -> tuple[int, ...]:
    try:
        return carriers.shape_of(entry)
    except TensorError:  # it is refused by name if a rank asks for it
        return entry.shape


def _describe(entry: Entry) -> Any:
    """Describe a tensor as one chunk, which the planner cuts to fit each rank."""
    size = torch.Size(_shape(entry))
    properties = dcp.metadata.TensorProperties(TORCH_DTYPES.get(entry.dtype, torch.uint8))
    whole = dcp.ChunkStorageMetadata(torch.Size([0] * len(size)), size)
    return dcp.TensorStorageMetadata(properties, size, [whole])


def _fingerprint(files: list[TensorFile]) -> _Fingerprint:
    heads, spread = hashlib.sha256(), hashlib.sha256()
    for file in files:
        heads.update(msgspec.json.encode([file.entries, file.metadata]))
        heads.update(file.source.read(file.start, _SAMPLE_BYTES))
    if not all(isinstance(file.source, LocalFile) for file in files):
        return _Fingerprint(heads.digest(), None)
    for file in files:  # its first tensor may be frozen, and so the same in every checkpoint
        size, count = file.source.size - file.start, -(-_SPREAD_SAMPLES // len(files))
        for number in range(count):
            middle = size * (2 * number + 1) // (2 * count)
            spread.update(file.source.read(file.start + middle, _SAMPLE_BYTES))
    return _Fingerprint(heads.digest(), spread.digest())
