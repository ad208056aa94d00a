"""Targets that share memory with each other, and slices that share it with the file."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import linux_only, posix_only, process_counter

import inert
import inert.numpy
import inert.torch
from inert.errors import FileChangedError, TensorError
from inert.storage import memory

cuts = st.builds(slice, st.integers(0, 8), st.integers(0, 12), st.integers(1, 2))


@given(st.lists(cuts, max_size=5), st.sampled_from([np, torch]), st.integers(0, 5))
def test_views_of_one_buffer_are_filled_right_or_refused(views, framework, odd):
    values = np.arange(12, dtype="f4")
    stored = {f"v{number}": values[cut] + (number == odd) for number, cut in enumerate(views)}
    buffer = framework.zeros(12, dtype=framework.float32)
    targets = {name: buffer[cut] for name, cut in zip(stored, views, strict=True)}
    places = [set(range(12)[cut]) for cut in views]
    checkpoint = inert.open(inert.numpy.save(stored))
    if odd < len(views) and any(places[odd] & other for other in places[:odd] + places[odd + 1 :]):
        with pytest.raises(TensorError, match=r"tied to|shares memory"):
            checkpoint.load_into(targets)
    else:
        checkpoint.load_into(targets)
        assert all(targets[name].tolist() == stored[name].tolist() for name in stored)


def test_load_model_compares_stored_ties_by_their_bits(path):
    model = torch.nn.ParameterDict({"a": torch.nn.Parameter(torch.zeros(2))})
    model["b"] = model["a"]
    nan = torch.tensor([float("nan"), 0.0])
    inert.save({"a": nan, "b": nan}, path)
    assert inert.torch.load_model(model, path) == (set(), [])
    inert.save({"a": nan, "b": -nan}, path)
    assert inert.torch.load_model(model, path, strict=False) == (set(), ["b"])


@linux_only
@pytest.mark.parametrize("index", [np.s_[1:3], np.s_[1:3, :, :], np.s_[2, 100:], np.s_[-1]])
def test_a_long_run_is_a_view_however_it_is_spelled(path, index):
    whole = np.arange(4 << 20, dtype="f4").reshape(4, 1024, 1024)
    inert.save({"w": whole}, path, durable=False)
    part = inert.open(path).slice("w")
    part[index][...] = 0
    before = process_counter("io", "rchar"), process_counter("status", "RssAnon")
    result = part[index]
    assert process_counter("io", "rchar") - before[0] < 1 << 20
    assert process_counter("status", "RssAnon") - before[1] < 1 << 10
    assert np.array_equal(result, whole[index])


@posix_only
def test_a_rewrite_during_the_copy_of_a_slice_is_noticed(path, monkeypatch):
    inert.save({"w": np.ones((8, 8), "f4")}, path)
    part, copy_of = inert.safe_open(path, "np").get_slice("w"), memory.copy_of

    def rewritten_meanwhile(array):
        path.write_bytes(inert.numpy.save({"w": np.zeros((9, 8), "f4")}))
        return copy_of(array)

    monkeypatch.setattr(memory, "copy_of", rewritten_meanwhile)
    with pytest.raises(FileChangedError):
        part[:, :4]
