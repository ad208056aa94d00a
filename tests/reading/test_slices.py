import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same, linux_only, process_counter

import inert
from inert.checkpoint import slicing

WHOLE = np.arange(4 * 3 * 5, dtype="f4").reshape(4, 3, 5)
PAIRS = np.arange(2048) // 4, np.arange(2048) % 4 + np.arange(2048) // 4
bounds = st.none() | st.integers(-7, 7)
positions = st.lists(st.integers(-4, 3), max_size=3)


def items(steps):
    return st.one_of(
        st.integers(-4, 4),
        st.builds(slice, bounds, bounds, st.sampled_from(steps)),
        st.sampled_from([None, ..., True, False, np.int64(1), [[0], [2]], WHOLE[..., 0] % 2 == 0]),
        positions,
        st.lists(st.booleans(), min_size=3, max_size=5),
    )


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("slices") / "w.safetensors"
    inert.save({"w": WHOLE, "scalar": np.array(3.0), "empty": np.zeros((0, 3))}, path)
    return path


def slices(file, framework, name="w"):
    """The same tensor mapped, read across holes, and read piece by piece."""
    handles = [inert.open(file, framework, backend=b) for b in (None, "pread", "pread")]
    handles[-1].files()[0].source.gap = 6
    return [handle.slice(name) for handle in handles]


def outcome(indexable, index):
    try:
        return indexable[index]
    except IndexError:
        return None


@settings(max_examples=1500)
@given(items([None, 1, 2, 3, -1, -2]) | st.lists(items([None, 2, -1, -3]), max_size=4).map(tuple))
def test_numpy_slices_equal_the_whole_array_s(file, index):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            expected = outcome(WHOLE, index)
        except DeprecationWarning:
            expected = None
    for part in slices(file, "numpy"):
        actual = outcome(part, index)
        if expected is None:
            assert actual is None
        elif actual is not None or expected.size:  # numpy skips bounds checks on an empty result
            assert_same({"w": actual}, {"w": np.asarray(expected)})
            assert actual.flags.c_contiguous and actual.flags.writeable


@settings(max_examples=1500)
@given(st.lists(items([None, 1, 2, 3]), max_size=4).filter(lambda i: sum(x is ... for x in i) < 2))
def test_torch_slices_equal_the_whole_tensor_s(file, parts):
    index = tuple(torch.tensor(p) if isinstance(p, np.ndarray) else p for p in parts)
    expected = outcome(torch.tensor(WHOLE), index)
    for part in slices(file, "torch"):
        actual = outcome(part, index)
        if expected is None:
            assert actual is None
        elif actual is not None or expected.numel():
            assert_same({"w": actual}, {"w": expected})
            assert actual.untyped_storage().nbytes() == actual.nbytes


@pytest.mark.parametrize(
    "index", [np.s_[::-1], np.s_[0:1:-1], np.s_[0::-1], np.s_[1, ::-2, 3:0:-1]]
)
def test_negative_steps_work_in_torch(file, index):
    for part in slices(file, "torch"):
        assert part[index].tolist() == WHOLE[index].tolist()


def test_torch_s_own_spellings(file):
    whole, part = torch.tensor(WHOLE), inert.open(file, "torch").slice("w")
    assert torch.equal(part[[slice(1, 3), slice(0, 2)]], whole[1:3, :2])
    assert torch.equal(part[torch.tensor([1, 0, 0, 1], dtype=torch.uint8)], whole[[0, 3]])
    assert torch.equal(part[np.array([1, 0, 0, 1], "u1")], whole[[0, 3]])
    assert torch.equal(part[torch.tensor(2), :, [1, 0]], whole[2, :, [1, 0]])
    assert torch.equal(part[..., 1:3, ...], whole[..., 1:3, ...])


def test_scalars_and_empty_tensors(file):
    for part in slices(file, "numpy", "scalar"):
        assert (part[...], part[()], part[None].tolist()) == (3, 3, [3])
        with pytest.raises(IndexError, match="scalar"):
            part[:]
    for part in slices(file, "numpy", "empty"):
        assert (part[2:].shape, part[:, 1].shape) == ((0, 3), (0,))


def test_a_wrong_index_names_the_tensor(file):
    for index in (4, 2**63, (0, 0, 0, 0), 1.5, "a", [0, 9]):
        with pytest.raises(IndexError, match=r"'w' of shape \[4, 3, 5\]") as caught:
            inert.open(file).slice("w")[index]
        assert isinstance(caught.value, inert.SafetensorError)


def test_a_small_scratch_buffer_gives_the_same_values(file, monkeypatch):
    monkeypatch.setattr(slicing, "_SCRATCH_BYTES", 16)
    for index in (np.s_[::2, :, 1::2], np.s_[[3, 0], 1:, [4, 0]], np.s_[..., 0]):
        assert np.array_equal(inert.open(file, backend="pread").slice("w")[index], WHOLE[index])


@linux_only
@pytest.mark.parametrize("index", [np.s_[7], np.s_[:, 100:104], np.s_[[3, 500], :1024], PAIRS])
def test_a_slice_reads_only_what_it_needs(path, index):
    whole = np.arange(512 * 2048, dtype="f4").reshape(512, 2048)
    inert.save({"w": whole}, path, durable=False)
    part = inert.open(path, backend="pread").slice("w")
    part[index]
    before = process_counter("io", "rchar")
    assert np.array_equal(part[index], whole[index])
    assert 8192 <= process_counter("io", "rchar") - before < 9000
