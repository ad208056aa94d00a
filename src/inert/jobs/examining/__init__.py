"""`inspect` and `diff`: describe and compare checkpoints of any kind, which `model` opens."""
