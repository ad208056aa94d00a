"""One small adapter for each framework, between its tensors and carriers. No files here."""
