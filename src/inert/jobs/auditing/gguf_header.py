"""Walk a GGUF file's header (versions 2 and 3) for its chat templates. No tensor is read."""

import struct
from collections.abc import Iterator

from inert.errors import FormatError, quote
from inert.format.entry import MAX_HEADER_BYTES
from inert.jobs.auditing.configs import Template
from inert.storage.source import Source

_STRING, _ARRAY = 8, 9
_SCALAR_BYTES = {0: 1, 1: 1, 2: 2, 3: 2, 4: 4, 5: 4, 6: 4, 7: 1, 10: 8, 11: 8, 12: 8}
_MAX_NESTING = 8
_MAX_RANK = 4
_BLOCK_BYTES = 1 << 16
_TEMPLATE_KEY = "tokenizer.chat_template"


def gguf_templates(source: Source) -> Iterator[Template]:
    """Yield each template as it is met; raise `FormatError` where the header stops making sense."""
    reader = _Reader(source)
    tensors, pairs = reader.number("Q"), reader.number("Q")
    keys = set()
    for _ in range(pairs):
        key, kind = reader.text(), reader.number("I")
        if kind == _STRING and f"{key}.".startswith(f"{_TEMPLATE_KEY}."):
            name = key[len(_TEMPLATE_KEY) + 1 :] or "default"
            yield Template(reader.text(), name, quote(key, 80))
        else:
            reader.skip_values(kind, 1)
        if key in keys:
            raise FormatError(f"it has the duplicate key {quote(key)}, so readers could disagree")
        keys.add(key)
    for _ in range(tensors):
        name, rank = reader.text(), reader.number("I")
        if rank > _MAX_RANK:
            raise FormatError(
                f"tensor {quote(name)} has {rank} dimensions, past GGUF's {_MAX_RANK}"
            )
        reader.take(8 * rank + 4)  # its shape and type
        if (offset := reader.number("Q")) + reader.position > source.size:
            raise FormatError(
                f"tensor {quote(name)} starts at offset {offset}, past the file's end"
            )


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source, self._data = source, bytearray()
        self.position = 4  # after the magic
        version = self.take(4)
        self._order = "<" if version[0] else ">"
        if (number := struct.unpack(f"{self._order}I", version)[0]) not in (2, 3):
            raise FormatError(f"it is GGUF version {number}, and only 2 and 3 can be read")

    def take(self, size: int) -> bytearray:
        self._reach(end := self.position + size)
        self.position = end
        return self._data[end - size : end]

    def number(self, code: str) -> int:
        return int(struct.unpack(self._order + code, self.take(struct.calcsize(code)))[0])

    def text(self) -> str:
        return self.take(self.number("Q")).decode(errors="replace")

    def skip_values(self, kind: int, count: int, depth: int = 0) -> None:
        if kind in _SCALAR_BYTES:
            self.take(count * _SCALAR_BYTES[kind])
        elif kind == _STRING:
            self._skip_strings(count)
        elif kind != _ARRAY:
            raise FormatError(f"it has the unknown GGUF type {kind} before byte {self.position}")
        elif depth == _MAX_NESTING:
            raise FormatError(f"its arrays nest deeper than the limit of {_MAX_NESTING}")
        else:
            self._reach(self.position + 12 * count)
            for _ in range(count):
                self.skip_values(self.number("I"), self.number("Q"), depth + 1)

    def _skip_strings(self, count: int) -> None:
        """A vocabulary is most of a header, so this loop is kept tight."""
        length_at, data, at = (
            struct.Struct(f"{self._order}Q").unpack_from,
            self._data,
            self.position,
        )
        self._reach(at + 8 * count)
        for _ in range(count):
            if at + 8 > len(data):
                self._reach(at + 8)
            at += 8 + length_at(data, at)[0]
        self._reach(at)
        self.position = at

    def _reach(self, end: int) -> None:
        have = len(self._data)
        if end <= have:
            return
        if end > self._source.size:
            raise FormatError(
                f"its GGUF header needs {end} bytes, and the file has {self._source.size}"
            )
        if end > MAX_HEADER_BYTES:
            raise FormatError(f"its GGUF header passes the limit of {MAX_HEADER_BYTES} bytes")
        ahead = min(have + max(have // 2, _BLOCK_BYTES), MAX_HEADER_BYTES)
        self._data += self._source.read(have, max(end, ahead) - have)
