"""The CUDA calls behind `staging`, which is used only if INERT_CUDA_PIPELINE=1.

Every copy goes on the caller's current stream. So it follows the work that the caller has queued
and precedes what the caller queues next, and torch's allocator needs no word of a second stream.
"""

import os
from typing import Any, NamedTuple

import torch

from inert.frameworks.staging import Bytes, Link, Wait

SWITCH = "INERT_CUDA_PIPELINE"


class CudaLink(NamedTuple):
    device: Any

    def pinned(self, size: int) -> tuple[Bytes, memoryview]:
        with torch.cuda.device(self.device):  # or pinning would start a context on GPU 0
            host = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)
        return host, memoryview(host.numpy())

    def empty(self, size: int) -> Bytes:
        return torch.empty(size, dtype=torch.uint8, device=self.device)

    def copy(self, target: Bytes, source: Bytes) -> None:
        with torch.inference_mode():  # the target may have been made in that mode
            target.copy_(source, non_blocking=True)

    def mark(self) -> Wait:
        wait: Wait = torch.cuda.current_stream(self.device).record_event().synchronize
        return wait


def link_to(device: Any) -> Link | None:
    """Give the link to a device, if the pipeline is to be used for it."""
    return CudaLink(device) if device.type == "cuda" and os.environ.get(SWITCH) == "1" else None
