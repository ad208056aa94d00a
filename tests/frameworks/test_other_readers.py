"""Readers that share no code with the reference accept our files, and we accept MLX's."""

import numpy as np
import pytest
from frameworks.kits import import_mlx, mlx_kit, sample
from gguf.utility import SafetensorsLocal

import inert

CODES = ("BOOL", "U8", "I8", "I16", "U16", "F16", "BF16", "I32", "U32", "F32", "C64", "I64", "U64")
ARRAYS = {code: sample(code, (3, 7)) for code in CODES} | {
    "scalar é": sample("F32", ()),
    "large": sample("BF16", (1500, 1000)),
}
METADATA = {"format": "mlx", "note": 'a "quoted" é'}


@pytest.fixture(params=["saved", "saved with checksums", "streamed", "streamed with checksums"])
def ours(request, tmp_path):
    path = tmp_path / "model.safetensors"
    options = {"metadata": METADATA, "checksums": "checksums" in request.param}
    if "saved" in request.param:
        inert.save(ARRAYS, path, **options)
    else:
        with inert.Writer(path, **options) as writer:
            for name, array in ARRAYS.items():
                writer.add(name, array)
    return path


def assert_all_there(arrays):
    assert set(arrays) == set(ARRAYS)
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, ARRAYS[name], strict=True)


def test_mlx_reads_ours(ours):
    tensors, metadata = import_mlx().load(str(ours), return_metadata=True)
    assert metadata.items() >= METADATA.items()
    assert_all_there({name: mlx_kit().values(tensor) for name, tensor in tensors.items()})


def test_gguf_reads_ours(ours):
    with SafetensorsLocal(ours) as tensors:
        assert_all_there(
            {
                name: np.asarray(t.mmap_bytes()).view(ARRAYS[t.dtype].dtype).reshape(t.shape)
                for name, t in tensors.items()
            }
        )


@pytest.mark.parametrize("metadata", [None, METADATA])
def test_we_read_what_mlx_writes(metadata, tmp_path):
    path = tmp_path / "model.safetensors"
    mx = import_mlx()
    mx.save_safetensors(str(path), {n: mlx_kit().make(a) for n, a in ARRAYS.items()}, metadata)
    with inert.open(path) as checkpoint:
        assert checkpoint.metadata == (metadata or {})
        assert_all_there(dict(checkpoint))
