"""Say what a file really is, from its first bytes, when it is not safetensors."""

import re

HEAD_BYTES = 512

_CONVERT = "inert never loads one; convert it safely with `inert convert`"
_BOM = rb"(?:\xef\xbb\xbf)?\s*"
_IMPOSTORS = (
    (rb"\Z", "the file is empty; the download or save failed, so fetch it again"),
    (
        rb"\0+\Z",
        "the file starts with nothing but zero bytes; "
        "the download or save never finished, so fetch it again",
    ),
    (
        _BOM + rb"version https://(?:git-lfs|hawser)",
        "this is a Git LFS pointer, not the weights; run `git lfs pull`",
    ),
    (
        _BOM + rb"(?i:<(?:!doctype html|html|head|body|!--))",
        "this is an HTML web page, not the weights; "
        "the download needs a login, or the link to the raw file",
    ),
    (_BOM + rb"<\?xml", "this is an XML document, probably a server's error; download it again"),
    (
        rb"PK\x03\x04.{26}[^\0]*?\.npy",
        "this is a NumPy .npz archive; convert it with `inert convert`",
    ),
    (rb"PK\x03\x04", f"this is a zip archive, as PyTorch's pickle checkpoints are, and {_CONVERT}"),
    (rb"\x80[\x02-\x05][^\0]|\([dl]p\d|c\w+\n\w+\n|\}q.[(UX]", f"this is a pickle, and {_CONVERT}"),
    (rb".{257}ustar", f"this is a tar archive, as old pickle checkpoints are, and {_CONVERT}"),
    (rb"\x93NUMPY", "this is a NumPy .npy file; convert it with `inert convert`"),
    (rb"GGUF", "this is a GGUF file, not safetensors; read it with llama.cpp's tools"),
    (rb"\x89HDF\r\n", "this is an HDF5 file, not safetensors; read it with h5py or Keras"),
    (rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd|\xfd7zXZ", "this file is compressed; decompress it first"),
    (
        _BOM + rb'\{\s*"[\t-~]{6}',
        "this is a JSON document, not safetensors; if it is a shard index, "
        "give it a name that ends in .index.json",
    ),
)


def identify(head: bytes) -> str | None:
    """Describe the file that starts with `head` and what to do with it, if it is a known kind."""
    for pattern, description in _IMPOSTORS:
        if re.match(pattern, head[:HEAD_BYTES], re.DOTALL):
            return description
    return None
