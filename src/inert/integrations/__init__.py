"""inert inside other libraries: in the place of safetensors, and behind their own interfaces."""
