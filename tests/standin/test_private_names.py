"""The undocumented names that libraries import, against the reference's."""

import os
import random
from importlib import import_module

import pytest
import safetensors
import safetensors.torch as reference
import torch

import inert

STANDIN = "inert.integrations.standin.site.safetensors"  # so that both can be in one process
ours = import_module(f"{STANDIN}.torch")


def test_the_dtype_tables_hold_the_references():
    assert ours._SIZE.items() >= reference._SIZE.items()
    assert {code: ours._getdtype(code) for code in reference._TYPES} == reference._TYPES


@pytest.mark.parametrize("name", ["storage_ptr", "storage_size"])
def test_storages(name):
    whole = torch.ones(4, 3)
    for tensor in (whole, whole[1:, 1], torch.ones(0), whole.to("meta")):
        assert getattr(ours, name)(tensor) == getattr(reference, name)(tensor)
    assert ours.storage_ptr(whole.to_sparse()) == 0


def test_to_ndarray_gives_the_bytes_of_the_values():
    whole = torch.randn(4, 3, requires_grad=True)
    for tensor in (whole, whole.T, whole[:1, 1], whole.bfloat16(), whole.sum(), torch.ones(0)):
        plain = tensor.contiguous()
        assert ours._to_ndarray(tensor)[0].tobytes() == reference._to_ndarray(plain)[0].tobytes()


@pytest.mark.parametrize("seed", range(20))
def test_ties_are_found_and_dropped_as_the_reference_does(seed):
    rng = random.Random(seed)
    state = {"meta": torch.ones(2, device="meta"), "empty": torch.ones(0)}
    for storage in "abc":
        state[storage] = whole = torch.ones(8)
        for view in rng.sample([whole, whole.view(2, 4), whole[5:]], rng.randrange(4)):
            state[f"{rng.random()}"] = view
    names = {
        "preferred_names": rng.sample(list(state), 2),
        "discard_names": rng.sample(list(state), 3),
    }
    groups = [sorted(map(sorted, m._find_shared_tensors(state))) for m in (ours, reference)]
    assert groups[0] == groups[1]
    for options in ({}, names):
        expected = reference._remove_duplicate_names(state, **options)
        assert ours._remove_duplicate_names(state, **options) == expected


def test_parts_of_one_buffer_are_all_kept():
    whole = torch.ones(8)
    state = {"a": whole[:3], "b": whole[2:5], "c": whole[5:]}
    assert ours._find_shared_tensors(state) == [{"a", "b"}, {"c"}]
    assert ours._remove_duplicate_names(state) == {}


def test_safe_open_handle_reads_an_open_file_and_leaves_it_open(tmp_path):
    inert.save({"w": torch.arange(4)}, tmp_path / "w.safetensors")
    for module in (import_module(STANDIN), safetensors):
        with open(tmp_path / "w.safetensors", "rb") as file:
            with module._safe_open_handle(file, framework="pt") as handle:
                assert handle.get_slice("w")[1:].tolist() == [1, 2, 3]
            assert not file.closed
            assert file.tell() == 0 or os.name == "nt"  # where a read takes a seek


def test_is_complete_agrees_with_the_reference():
    whole = torch.ones(4, 2)
    for tensor in (whole, whole.T, whole[:2], whole[2:], whole[:1].expand(4, 2)):
        assert ours._is_complete(tensor) == reference._is_complete(tensor)
