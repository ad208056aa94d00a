"""Each limit that is cheap to reach, at its real value: the last that passes, and the next."""

import io
import os
import pickle
import struct
import zipfile

import numpy as np
import pytest
import torch
from conversion.forms import Call, rezipped, saved

import inert
from inert.errors import FormatError
from inert.jobs.containers.checkpoints import find_pickled

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ARRAY = pickle.dumps(np.ones(2), 2)[2:-1] + b"q\xf0"  # opcodes that leave one array on the stack
AGAIN = b"h\xf0"
MIB = 1 << 20


def stream(*opcodes):
    return b"\x80\x02" + b"".join(opcodes) + b"."


def deep(levels):
    return stream(ARRAY, b"\x85" * levels)


def long_names(characters):
    """Each name has 10,000 characters, with its dots."""
    key = b"X" + struct.pack("<I", 9993) + b"k" * 9993
    numbered = (b"U\5%05d" % n + AGAIN for n in range(characters // 10_000))
    return stream(ARRAY, b"0}", key, b"}(", *numbered, b"us")


def unfolding(values):
    row = b"]q\xf1(" + b")" * 9999 + b"e"  # 10,000 with the list itself
    rows, rest = divmod(values - 1, 10_000)
    return stream(ARRAY, b"](", row, b"h\xf1" * (rows - 1), b")" * rest, b"e\x86")


def dimensions(count):
    storage = torch.ones(1)._typed_storage()
    return saved(Call(torch._utils._rebuild_tensor, storage, 0, (1,) * count, (1,) * count))


def wrapped(times):
    value = torch.ones(1)
    for _ in range(times - 1):
        value = Call(torch.nn.Parameter, value)
    return saved(value)


def npy_header(size):
    text = b"{'descr': '<f4', 'fortran_order': False, 'shape': (1,)}".ljust(size)
    return b"\x93NUMPY\1\0" + struct.pack("<H", size) + text + bytes(4)


def sparse(entries):
    """The index and the value that are stored take 12 bytes."""
    indices, values = torch.zeros(1, 1).long().expand(1, entries), torch.ones(1).expand(entries)
    return saved(torch.sparse_coo_tensor(indices, values, (1,)))


def listed(data):
    found = find_pickled(data, None)
    return found.lazy(found.tensors)


def refused(folder, data, message):
    with pytest.raises(FormatError, match=message):
        inert.convert(data, folder / "out.safetensors")
    assert not os.listdir(folder)


@pytest.mark.parametrize(
    ("make", "limit", "values"),
    [
        (deep, 200, [1, 1]),
        (unfolding, 100_000_000, [1, 1]),
        (dimensions, 64, [1]),
        (wrapped, 16, [1]),
        (npy_header, 10_000, [0]),
        (sparse, 4096 + 12, [4096 + 12]),
    ],
)
def test_at_a_limit_and_past_it(tmp_path, make, limit, values):
    inert.convert(make(limit), out := io.BytesIO())
    (array,) = inert.load(out.getvalue()).values()
    assert array.ravel().tolist() == values
    refused(tmp_path, make(limit + 1), f"limit (of|is) {limit}")


def test_all_names_together(tmp_path):
    assert len(listed(long_names(200_000_000))) == 20_000
    refused(tmp_path, long_names(200_010_000), "limit of 200000000 characters")


def test_tensor_bytes(tmp_path):
    def expanded(size):
        return saved(torch.ones(1, dtype=torch.uint8).expand(size))

    limit = 2048 * MIB + 100 * len(expanded(2048 * MIB))
    assert listed(expanded(limit))["tensor"].nbytes == limit
    refused(tmp_path, expanded(limit + 1), f"limit is {limit};")


def test_a_deflated_pickle(tmp_path):
    def padded(size):
        content = stream(b"B", struct.pack("<I", size), bytes(size), ARRAY)
        return rezipped(
            saved(0), lambda name, old: content if "pkl" in name else old, zipfile.ZIP_DEFLATED
        )

    assert list(listed(padded(MIB + 120_000))) == ["tensor"]
    refused(tmp_path, padded(MIB + 140_000), "data.pkl' would inflate")


def test_an_archive_that_claims_too_much(tmp_path):
    data = rezipped(saved(torch.ones(1)), method=zipfile.ZIP_DEFLATED, extra=[("archive/x", b"")])
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        spare = 512 * MIB + 100 * len(data) - sum(info.file_size for info in archive.infolist())
    at = data.rindex(b"PK\1\2") + 24  # the size of the last member, which is never read

    assert list(listed(data[:at] + struct.pack("<I", spare) + data[at + 4 :])) == ["tensor"]
    refused(tmp_path, data[:at] + struct.pack("<I", spare + 1) + data[at + 4 :], "zip bomb")


def test_too_many_lists_though_numbers_do_not_count(tmp_path):
    assert len(listed(stream(ARRAY, b"](]", b"N" * 4_000_000, b"e\x86"))) == 1
    refused(tmp_path, stream(b"](", ARRAY, b"]" * 4_000_000, b"e"), "limit of 4000000 tensors")


def test_too_many_repeats(tmp_path):
    row = b"]q\xf1(" + ARRAY + AGAIN * 999 + b"e"
    refused(tmp_path, stream(b"](", row, b"h\xf1" * 502, b"e"), "limit of 500000")


def test_too_many_nested_tensors(tmp_path):
    table = torch.zeros(500_001, 1).long()
    nested = Call(torch._utils._rebuild_nested_tensor, torch.ones(1), table, table, table[:, 0])
    refused(tmp_path, saved(nested), "holds 500001 tensors and the limit is 500000")


def test_a_long_line_is_not_called_damage(tmp_path):
    refused(tmp_path, b"(lp0\nV" + b"a" * 256 * MIB + b"\na.", "too large: .* protocol 4")
