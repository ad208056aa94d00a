"""The safetensors format as pure functions on bytes: no I/O and no frameworks.

A file is 8 bytes of little-endian header length, a UTF-8 JSON header, then the data:
little-endian, row-major, and wholly covered by the tensors with no hole or overlap.
"""
