"""Storage plug-ins for `torch.distributed.checkpoint`: see docs/distributed.md."""

from inert.integrations.dcp.reader import StorageReader
from inert.integrations.dcp.writer import StorageWriter

__all__ = ["StorageReader", "StorageWriter"]
