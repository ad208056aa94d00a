"""The names and contracts of Hugging Face's `safetensors`, as a thin face on the core."""
