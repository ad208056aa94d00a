"""Writing: the one path from tensors of any framework to a file, a folder of shards or bytes."""
