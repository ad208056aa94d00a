"""Where bytes live: sources to read, sinks to write and folders of both. No tensors here."""
