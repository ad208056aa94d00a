"""Reading: one file or many shards as one mapping of names to tensors."""
