"""Load and save across ranks, as storage for `torch.distributed.checkpoint`."""
