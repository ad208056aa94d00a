"""`inert.convert`: any checkpoint or model folder in, safetensors out, and nothing run."""
