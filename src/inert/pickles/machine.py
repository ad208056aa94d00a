"""Interpret pickle opcodes, protocols 0 to 5, into plain data.

An import becomes a `Global`, and a call a `Record`. Long strings stay in the file as `Span`s, so
memory follows the number of opcodes and not the size of the arrays.
"""

import codecs
import os
import struct
import warnings
from collections.abc import Callable
from typing import IO, Any

from inert.pickles.data import Global, Persistent, Pickle, Record, Span

MAX_OPCODES = 40_000_000  # a tensor takes about 30
MAX_LINE_BYTES = 256 << 20  # protocol 0 writes a whole array as one line
MAX_NAME_LENGTH = 1000
LONG_TEXT = 1 << 14  # from here on, text is data and no name
COMPUTED = "<computed>"  # stands for a name that only running the pickle would tell

_LONG_BYTES = 1 << 10
_STOP = b"."
_ORDERED_DICT = Global("collections", "OrderedDict")
_CUT = "it ends in the middle of an instruction"


def interpret(file: IO[bytes], size: int) -> Pickle:
    """Read one pickle from where `file`, of `size` bytes in all, stands, and stop just after it.

    A broken stream does not raise: see `Pickle.error`.
    """
    return _Machine(file, size).run()


class _BrokenError(Exception):
    pass


class _LimitError(_BrokenError):
    pass


class _Machine:
    def __init__(self, file: IO[bytes], size: int) -> None:
        self.file = file
        self.size = size
        self.stack: list[Any] = []  # what lies above the last mark
        self.marked: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        self.imports: dict[Global, None] = {}
        self.filled: dict[int, list[Any]] = {}
        self.result = Pickle()

    def run(self) -> Pickle:
        read, result = self.file.read, self.result
        try:
            for count in range(MAX_OPCODES):
                code = read(1)
                if (step := _STEPS.get(code)) is None:
                    result.opcodes = count
                    break
                step(self)
            else:
                raise _LimitError(f"it passes the limit of {MAX_OPCODES} instructions")
            if code != _STOP:
                raise _BrokenError(f"0x{code.hex()} is no opcode" if code else "it ends too early")
            result.value = self.stack.pop()
        except _BrokenError as error:
            result.too_large = isinstance(error, _LimitError)
            self.fault(str(error))
        except struct.error:
            self.fault(_CUT)
        except (IndexError, KeyError):
            self.fault("an instruction uses a value that is not there")
        except ValueError:
            self.fault("an instruction has a malformed argument")
        result.imports = list(self.imports)
        return result

    def fault(self, cause: str) -> None:
        self.result.error = self.result.error or f"{cause}, at byte {self.file.tell()}"

    def take(self, count: int) -> bytes:
        if len(data := self.file.read(count)) != count:
            raise _BrokenError(_CUT)
        return data

    def within(self, count: int) -> int:
        if not 0 <= count <= self.size - self.file.tell():
            raise _BrokenError(f"it ends before the {count} bytes that it announces")
        return count

    def line(self) -> bytes:
        line = self.file.readline(MAX_LINE_BYTES)
        if len(line) == MAX_LINE_BYTES:
            raise _LimitError(f"a line passes the limit of {MAX_LINE_BYTES} bytes")
        if not line.endswith(b"\n"):
            raise _BrokenError(_CUT)
        return line[:-1]

    def digits(self) -> bytes:
        """Read a number's line as CPython's unpickler does, which stops at a NUL."""
        return self.line().partition(b"\0")[0] or b"0"

    def span(self, count: int, *, text: bool) -> Span:
        return Span(self.file.seek(self.within(count), os.SEEK_CUR) - count, count, text)

    def binary(self, count: int) -> bytes | Span:
        return self.take(count) if 0 <= count < _LONG_BYTES else self.span(count, text=False)

    def text(self, count: int) -> str | Span:
        if count < LONG_TEXT:
            return self.take(count).decode(errors="surrogatepass")
        return self.span(count, text=True)

    def integer(self, count: int) -> int:
        return int.from_bytes(self.take(self.within(count)), "little", signed=True)

    def mark(self) -> None:
        self.marked.append(self.stack)
        self.stack = []

    def since_mark(self) -> list[Any]:
        values, self.stack = self.stack, self.marked.pop()
        return values

    def last(self, count: int) -> list[Any]:
        values = self.stack[-count:]
        if len(values) < count:
            raise IndexError
        del self.stack[-count:]
        return values

    def put(self, slot: int) -> None:
        if slot >> 32:
            raise ValueError
        self.memo[slot] = self.stack[-1]

    def find(self, module: Any, name: Any) -> Global:
        module, name = (part if type(part) is str else COMPUTED for part in (module, name))
        found = Global(module[:MAX_NAME_LENGTH], name[:MAX_NAME_LENGTH])
        self.imports[found] = None
        return found

    def named(self) -> Global:
        return self.find(self.line().decode(), self.line().decode())

    def extension(self, code: int) -> Global:
        return self.find("<copyreg extension>", str(code))

    def call(self, maker: Any, args: Any, *keywords: Any) -> Record:
        if keywords or type(args) is not tuple:
            args = (args, *keywords)
        record = Record(maker, args)
        if len(args) == 1 and maker == _ORDERED_DICT:
            self.fill(record)
        self.result.calls.append(record)
        return record

    def fill(self, record: Record) -> None:
        """Give an OrderedDict from Python 2, whose one argument lists its pairs, today's form."""
        pairs = record.args[0]
        if type(pairs) is list and id(pairs) not in self.filled:
            self.filled[id(pairs)] = pairs  # a list that is used again is not copied again
            if all(type(pair) in (list, tuple) and len(pair) == 2 for pair in pairs):
                record.args, record.pairs = (), [part for pair in pairs for part in pair]

    def instance(self) -> Record:
        maker, *args = self.since_mark()
        return self.call(maker, tuple(args))

    def reference(self, key: Any) -> Persistent:
        self.result.references.append(found := Persistent(key))
        return found

    def target(self) -> Record:
        """Give the record that an instruction changes."""
        target = self.stack[-1]
        if type(target) is Record:
            return target
        # Real unpickling might go on from here, so keep reading to see what else it imports.
        self.fault("it changes an imported name, or a value that no honest pickle changes")
        return Record()

    def append(self, values: list[Any]) -> None:
        if type(self.stack[-1]) is list:
            self.stack[-1] += values
        elif (target := self.target()).items is None:
            target.items = values
        else:
            target.items += values

    def assign(self, pairs: list[Any]) -> None:
        if len(pairs) % 2:
            raise IndexError
        if (target := self.target()).pairs is None:
            target.pairs = pairs
        else:
            target.pairs += pairs

    def build(self) -> None:
        state = self.stack.pop()
        if (target := self.target()).state is not None:
            self.fault("it sets the state of one object twice")
        target.state = state

    def dictionary(self) -> None:
        pairs = self.since_mark()
        self.stack.append(Record())
        self.assign(pairs)

    def protocol(self, version: int) -> None:
        if version > 5:
            raise _BrokenError(f"it uses protocol {version}, and the newest known is 5")

    def outside_buffer(self) -> None:
        raise _BrokenError("it needs a buffer that was kept outside the file")


_Step = Callable[[_Machine], object]


def _number(layout: str) -> Callable[[_Machine], Any]:
    unpack, size = struct.Struct(layout).unpack, struct.calcsize(layout)
    return lambda m: unpack(m.file.read(size))[0]


def _push(make: _Step) -> _Step:
    def step(m: _Machine) -> None:
        value = make(m)  # first, as it may pop a mark and so change which list the stack is
        m.stack.append(value)

    return step


def _old_string(value: bytes | Span) -> str | Span:
    """Read Python 2's `str` as text, in a way that gives the bytes back if it was not text."""
    return value if isinstance(value, Span) else value.decode(errors="surrogateescape")


def _quoted(line: bytes) -> bytes:
    if len(line) < 2 or line[0] != line[-1] or line[0] not in b"'\"":
        raise ValueError
    with warnings.catch_warnings(action="ignore"):  # an unknown escape stays as it is written
        return codecs.escape_decode(line[1:-1])[0]


def _decimal(line: bytes) -> int:
    if line in (b"00", b"01"):
        return line == b"01"
    try:
        return int(line.removesuffix(b"L"), 0)
    except ValueError:  # CPython's unpickler takes a leading zero for octal, as C does
        return int(line, 8)


_u1, _u2, _u4, _u8, _i4, _f8 = map(_number, ("<B", "<H", "<I", "<Q", "<i", ">d"))

# Instructions that leave one new value on the stack. Sets become lists, to avoid hashing.
_VALUES: dict[bytes, _Step] = {
    b"N": lambda m: None,
    b"\x88": lambda m: True,
    b"\x89": lambda m: False,
    b"I": lambda m: _decimal(m.digits()),
    b"L": lambda m: int(_decimal(m.digits())),  # only INT spells a bool
    b"J": _i4,
    b"K": _u1,
    b"M": _u2,
    b"\x8a": lambda m: m.integer(_u1(m)),
    b"\x8b": lambda m: m.integer(_i4(m)),
    b"F": lambda m: float(m.digits()),
    b"G": _f8,
    b"S": lambda m: _old_string(_quoted(m.line())),
    b"T": lambda m: _old_string(m.binary(_i4(m))),
    b"U": lambda m: _old_string(m.binary(_u1(m))),
    b"V": lambda m: codecs.decode(m.line(), "raw_unicode_escape"),
    b"\x8c": lambda m: m.text(_u1(m)),
    b"X": lambda m: m.text(_u4(m)),
    b"\x8d": lambda m: m.text(_u8(m)),
    b"C": lambda m: m.binary(_u1(m)),
    b"B": lambda m: m.binary(_u4(m)),
    b"\x8e": lambda m: m.binary(_u8(m)),
    b"\x96": lambda m: m.binary(_u8(m)),  # BYTEARRAY8
    b")": lambda m: (),
    b"\x85": lambda m: (m.stack.pop(),),
    b"\x86": lambda m: tuple(m.last(2)),
    b"\x87": lambda m: tuple(m.last(3)),
    b"t": lambda m: tuple(m.since_mark()),
    b"]": lambda m: [],
    b"l": _Machine.since_mark,
    b"\x8f": lambda m: [],  # EMPTY_SET
    b"\x91": _Machine.since_mark,  # FROZENSET
    b"}": lambda m: Record(),
    b"2": lambda m: m.stack[-1],  # DUP
    b"g": lambda m: m.memo[int(m.digits())],
    b"h": lambda m: m.memo[_u1(m)],
    b"j": lambda m: m.memo[_u4(m)],
    b"c": _Machine.named,  # GLOBAL
    b"\x93": lambda m: m.find(*m.last(2)),  # STACK_GLOBAL
    b"\x82": lambda m: m.extension(_u1(m)),
    b"\x83": lambda m: m.extension(_u2(m)),
    b"\x84": lambda m: m.extension(_i4(m)),
    b"R": lambda m: m.call(*m.last(2)),  # REDUCE
    b"\x81": lambda m: m.call(*m.last(2)),  # NEWOBJ
    b"\x92": lambda m: m.call(*m.last(3)),  # NEWOBJ_EX
    b"i": lambda m: m.call(m.named(), tuple(m.since_mark())),  # INST
    b"o": _Machine.instance,  # OBJ
    b"P": lambda m: m.reference(m.line().decode("ascii")),
    b"Q": lambda m: m.reference(m.stack.pop()),
}
_STEPS: dict[bytes, _Step] = {
    **{code: _push(make) for code, make in _VALUES.items()},
    b"(": _Machine.mark,
    b"0": lambda m: m.stack.pop() if m.stack else m.since_mark(),
    b"1": _Machine.since_mark,
    b"p": lambda m: m.put(int(m.digits())),
    b"q": lambda m: m.put(_u1(m)),
    b"r": lambda m: m.put(_u4(m)),
    b"\x94": lambda m: m.put(len(m.memo)),  # MEMOIZE
    b"a": lambda m: m.append(m.last(1)),
    b"e": lambda m: m.append(m.since_mark()),
    b"\x90": lambda m: m.append(m.since_mark()),  # ADDITEMS
    b"d": _Machine.dictionary,
    b"s": lambda m: m.assign(m.last(2)),
    b"u": lambda m: m.assign(m.since_mark()),
    b"b": _Machine.build,
    b"\x80": lambda m: m.protocol(_u1(m)),
    b"\x95": lambda m: m.within(_u8(m)),  # FRAME
    b"\x97": _Machine.outside_buffer,
    b"\x98": lambda m: m.stack[-1],  # READONLY_BUFFER
}
