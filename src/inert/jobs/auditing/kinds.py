"""Recognise the files that the audit does not parse: programs, opaque models and plain data."""

import re

from inert.errors import quote
from inert.jobs.auditing.rules import Hit

LARGE_BYTES = 16 << 20  # an unknown file of this size is taken for weights

_NATIVE = re.compile(
    rb"\x7fELF|MZ.{0,30}\0|\xfe\xed\xfa[\xce\xcf]|[\xce\xcf]\xfa\xed\xfe|\xca\xfe\xba[\xbe\xbf]"
    rb"|\0asm|!<arch>\n",
    re.DOTALL,
)
_NATIVE_NAME = re.compile(r"\.(so(\.\d+)*|dll|dylib|pyd|exe)$")
_SCRIPT_NAME = re.compile(
    r"\.(py[cowz]?|ipynb|sh|bash|zsh|bat|cmd|ps1|vbs|[cm]?js|rb|pl|php|lua|r|jar|whl|egg)$"
)
_OPAQUE = (
    (rb"\x89HDF\r\n", "HDF5"),
    (rb".{4}TFL3", "TensorFlow Lite"),
    (
        rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY|\x04\x22\x4d\x18|7z\xbc\xaf|Rar!",
        "compressed",
    ),
    (rb"\x78[\x01\x9c\xda]", "compressed"),
    (rb"\x08[\x01-\x14][\x12\x3a]", "ONNX"),
)
_MODEL_NAME = re.compile(
    r"\.(onnx(_data)?|ort|h5|hdf5|keras|pb|pbtxt|tflite|msgpack|ot|mlmodel|pd(model|i?params)|engine"
    r"|plan|pte|ggml|gguf|t7|rds|bin|pth?|ckpt|pkl|pickle|joblib|dill|np[yz]|nemo|data-\d+-of-\d+)$"
)
_MEDIA = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8|RIFF|fLaC|OggS|ID3|%PDF|.{4}ftyp|PAR1"
    rb"|\n.\n.(<unk>|<pad>|<s>|\[PAD\])",  # the last is a SentencePiece vocabulary
    re.DOTALL,
)
_BINARY = re.compile(rb"[\0-\x08\x0e-\x1a]")


def program(name: str, head: bytes, *, by_content: bool) -> Hit | None:
    """Recognise code by a file's lower-case name or its first bytes."""
    if (by_content and _NATIVE.match(head)) or _NATIVE_NAME.search(name):
        return Hit("native-code", f"it starts with {quote(head[:8])}")
    if by_content and head.startswith(b"#!"):
        return Hit("script", f"it starts with {quote(head.splitlines()[0].decode('latin1'), 80)}")
    if found := _SCRIPT_NAME.search(name):
        return Hit("script", f"its name ends in {found[0]}")
    return None


def is_plain(name: str, head: bytes) -> bool:
    """Tell text and media, under a name that no model has."""
    return not _MODEL_NAME.search(name) and bool(_MEDIA.match(head) or not _BINARY.search(head))


def unparsed(name: str, head: bytes, size: int) -> tuple[str, Hit | None]:
    """Say what a file is that no parser took, and whether that is a finding."""
    if head.startswith(b"version https://git-lfs") and _MODEL_NAME.search(name):
        evidence = "a Git LFS pointer stands in for the file; run `git lfs pull` and audit again"
        return "a Git LFS pointer", Hit("unchecked-format", evidence)
    for pattern, kind in _OPAQUE:
        if re.match(pattern, head, re.DOTALL):
            return kind, Hit("unchecked-format", f"the file is {kind}")
    if found := _MODEL_NAME.search(name):
        evidence = f"a {found[0]} file that starts with {quote(head[:8])}"
        return f"a {found[0]} file", Hit("unchecked-format", evidence)
    if _MEDIA.match(head):
        return "data", None
    if not _BINARY.search(head):
        return "text", None
    rule = "unchecked-format" if size >= LARGE_BYTES else "unknown-file"
    return "unknown", Hit(rule, f"{size} bytes that start with {quote(head[:8])}")
