"""`StorageWriter`: all ranks write one ordinary checkpoint, each its own ranges, in place."""

import dataclasses
import errno
import os
import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.storage import WriteResult

from inert.errors import TensorError, UsageError, also, quote
from inert.integrations.dcp import state
from inert.integrations.dcp.draft import Draft, Place
from inert.integrations.dcp.futures import done
from inert.integrations.dcp.items import whole_tensors, write_item
from inert.storage.local.shared import RangeWriter, Sample
from inert.storage.locate import is_url, path_of
from inert.writer.destination import Destination
from inert.writer.inputs import clean_metadata


class _Orders(NamedTuple):
    """From the coordinator to a rank."""

    draft: str  # a hidden file that the rank must see, even if it has nothing to write
    places: dict[str, Place]


class _Outcome(NamedTuple):
    """From a rank to the coordinator."""

    draft: str
    plain: dict[str, str]
    sample: Sample | None = None
    error: BaseException | None = None


class StorageWriter(dcp.StorageWriter):  # type: ignore[misc]
    """Pass it to `dcp.save` or `dcp.async_save` as `storage_writer`.

    `dest` is a folder that every rank sees. What it held stays whole unless all ranks succeed.
    """

    def __init__(
        self,
        dest: Any,
        metadata: Mapping[str, str] | None = None,
        max_shard_size: int | str | None = "5GB",
    ) -> None:
        self._metadata = {"format": "pt", **(clean_metadata(metadata) or {})}
        self._metadata.pop(state.KEY, None)  # that of the checkpoint which it was copied from
        self._limit = sys.maxsize if max_shard_size is None else max_shard_size
        self._draft: Draft | None = None
        self._rank = 0
        self._aim(dest)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Any) -> bool:
        path = path_of(checkpoint_id)
        return path is not None and not is_url(path)

    def reset(self, checkpoint_id: Any = None) -> None:
        if checkpoint_id is not None:
            self._aim(checkpoint_id)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise UsageError(
                f"{self._folder}: the ranks must agree on one layout; leave use_collectives=True"
            )
        self._rank = kwargs.get("rank", 0)

    def prepare_local_plan(self, plan: Any) -> Any:
        return plan

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        if not all(plan.usable for plan in plans):
            raise UsageError(
                f"{self._folder}: a cached plan would point at the files of an earlier save; "
                "use a planner with enable_plan_caching=False"
            )
        items = [item for plan in plans for item in plan.items]
        parts = [item for item in items if item.tensor_data is not None]
        draft = self._draft = Draft(
            Destination(self._folder, self._limit),
            whole_tensors(parts),
            self._metadata,
            has_state=len(parts) < len(items),
        )

        def orders(plan: Any) -> _Orders:
            names = (item.index.fqn for item in plan.items if item.tensor_data is not None)
            return _Orders(draft.name, {name: draft.places[name] for name in names})

        return [dataclasses.replace(plan, storage_data=orders(plan)) for plan in plans]

    def write_data(self, plan: Any, planner: Any) -> Any:
        # If this raised, torch would skip `finish`, and nobody would remove the hidden files.
        try:
            plain = {
                item.index.fqn: _encode(item, planner)
                for item in plan.items
                if item.tensor_data is None
            }
            size, sample = self._write(plan, planner)
            outcome = _Outcome(plan.storage_data.draft, plain, sample)
        except BaseException as error:
            if isinstance(error, OSError) and error.errno and not error.filename:
                error.filename = self._folder
            error.add_note(f"This happened on rank {self._rank}; {self._folder} is unchanged.")
            size, outcome = 0, _Outcome(plan.storage_data.draft, {}, error=error)
        return done([WriteResult(dcp.metadata.MetadataIndex(""), size, outcome)])

    def finish(self, metadata: Any, results: list[list[Any]]) -> None:
        draft, outcomes = self._draft, [result.storage_data for (result,) in results]
        if draft is None or any(outcome.draft != draft.name for outcome in outcomes):
            raise UsageError(
                f"{self._folder}: this writer began another save before this one ended; "
                "wait for each async_save's result before the next save"
            )
        self._draft = None
        try:
            plain: dict[str, str] = {}
            for rank, outcome in enumerate(outcomes):
                if outcome.error is not None:
                    raise outcome.error
                if outcome.sample is not None and not draft.holds(outcome.sample):
                    cause = (
                        f"what rank {rank} wrote did not reach the coordinating rank; use a file "
                        "system on which many hosts can write one file, not an object store's mount"
                    )
                    raise also(OSError, errno.EIO, cause, self._folder)
                plain |= outcome.plain
            draft.publish(plain)
        finally:
            draft.discard()

    def _aim(self, dest: Any) -> None:
        if not self.validate_checkpoint_id(dest):
            raise UsageError(
                "the ranks write in place, which needs a folder on a file system that they "
                "share, not a URL or a file object; save to such a folder and upload that"
            )
        self._folder = os.path.join(os.getcwd(), path_of(dest) or "")
        if os.path.exists(os.path.join(self._folder, ".metadata")):
            raise UsageError(
                f"{self._folder}: it holds a checkpoint in torch's own format, which torch would "
                "go on loading; save to another folder, or remove its .metadata and .distcp files"
            )
        Destination(self._folder, self._limit)  # refuses a file or a wrong size now, on every rank

    def _write(self, plan: Any, planner: Any) -> tuple[int, Sample | None]:
        draft, places = plan.storage_data
        if not os.path.exists(os.path.join(self._folder, draft)):
            cause = (
                f"rank {self._rank} does not see the files that the coordinating rank made; give "
                "every rank the same folder on a shared file system, one save at a time"
            )
            raise also(FileNotFoundError, errno.ENOENT, cause, self._folder)
        by_file, size, sample = defaultdict(list), 0, None
        parts = [item for item in plan.items if item.tensor_data is not None]
        for item in sorted(parts, key=lambda item: places[item.index.fqn].offset):
            by_file[places[item.index.fqn].file].append(item)
        # Each rank starts on another file, as a file system may let one writer into each.
        files = sorted(by_file)
        turn = self._rank % max(1, len(files))
        for file in files[turn:] + files[:turn]:
            with RangeWriter(os.path.join(self._folder, file)) as writer:
                for item in by_file[file]:
                    offset = places[item.index.fqn].offset
                    size += write_item(writer, offset, item, planner.resolve_data(item))
            sample = sample or writer.sample
        return size, sample


def _encode(item: Any, planner: Any) -> str:
    if not hasattr(planner, "lookup_object"):
        raise TensorError(
            f"cannot save {quote(item.index.fqn)}: it is not a tensor, and this planner gives "
            "it only as a pickle; derive the planner from DefaultSavePlanner"
        )
    return state.encode_value(item.index.fqn, planner.lookup_object(item.index))
