"""Run by test_jax.py, with 4 CPU devices."""

import io

import jax
import ml_dtypes
import numpy as np
import pytest
from distributed.counting import Counting
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import inert
from inert.checkpoint import device_shards
from inert.errors import ChecksumError, MissingTensorError, TensorError, UsageError

MESH = Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))
SPECS = [P(), P("x"), P(None, "y"), P("x", "y"), P(("x", "y")), P(None, ("y", "x"))]
VALUES = {
    "matrix": np.arange(96, dtype=np.float32).reshape(8, 12),
    "cube": np.arange(96).reshape(4, 8, 3).astype(ml_dtypes.bfloat16),
    "mask": np.arange(16).reshape(4, 4) % 3 == 0,
    "empty": np.zeros((0, 4), np.int32),
}


def on(*spec):
    return NamedSharding(MESH, P(*spec))


@pytest.fixture
def path(tmp_path):
    inert.save(VALUES, tmp_path / "model", max_shard_size=200, checksums=True)
    return tmp_path / "model"


@pytest.mark.parametrize("batch", [1, 1 << 20])
@pytest.mark.parametrize("spec", SPECS, ids=str)
def test_each_device_gets_its_shard_and_saving_restores_the_file(path, spec, batch, monkeypatch):
    monkeypatch.setattr(device_shards, "BATCH_BYTES", batch)
    arrays = inert.load(path, "jax", sharding=on(*spec))
    assert arrays.keys() == VALUES.keys()
    for name, array in arrays.items():
        assert array.sharding == on(*spec) and len(array.addressable_shards) == 4
        for shard in array.addressable_shards:
            np.testing.assert_array_equal(shard.data, VALUES[name][shard.index], strict=True)
    again, expected = io.BytesIO(), io.BytesIO()
    inert.save(arrays, again)
    inert.save(VALUES, expected)
    assert again.getvalue() == expected.getvalue()


def test_a_dict_shards_by_name_and_leaves_the_rest_whole(path):
    with inert.open(path, "jax", sharding={"matrix": on("x"), "cube": on(None, "y")}) as ckpt:
        for arrays in (ckpt, ckpt.load(dtype="float16")):
            assert arrays["matrix"].sharding == on("x") and arrays["cube"].sharding == on(None, "y")
            assert len(arrays["mask"].devices()) == 1
            for name, values in VALUES.items():
                np.testing.assert_array_equal(np.asarray(arrays[name], "f4"), values.astype("f4"))
        assert arrays["matrix"].dtype == arrays["cube"].dtype == np.float16


def test_reads_each_replica_once():
    stream, values = io.BytesIO(), np.arange(1 << 18, dtype=np.float32).reshape(512, 512)
    inert.save({"w": values}, stream)
    file = Counting(stream.getvalue())
    inert.load(file, "jax", sharding=on("x"))  # each half is on two devices
    assert values.nbytes < file.count < 1.01 * values.nbytes


def test_donating_one_result_changes_no_other(path):
    with inert.open(path, "jax", sharding=on("x")) as ckpt:
        first, second = ckpt["matrix"], ckpt["matrix"]
    doubled = jax.jit(lambda x: x * 2, donate_argnums=0)(first)
    np.testing.assert_array_equal(doubled, VALUES["matrix"] * 2)
    np.testing.assert_array_equal(second, VALUES["matrix"])


@pytest.mark.parametrize("values", [np.zeros(3), np.zeros(()), np.array([2**40, 1])])
def test_what_does_not_fit_is_refused_by_name(tmp_path, values):
    inert.save({"odd": values}, tmp_path)
    with pytest.raises(TensorError, match=r"tensor 'odd'.* does not fit"):
        inert.load(tmp_path, "jax", sharding=on("x"))


def test_wrong_arguments_are_refused(path):
    with pytest.raises(MissingTensorError, match="'matrx'"):
        inert.open(path, "jax", sharding={"matrx": on("x")})
    with pytest.raises(UsageError, match="NamedSharding"):
        inert.open(path, "jax", sharding=P("x"))
    with pytest.raises(UsageError, match="jax"):
        inert.open(path, sharding=on("x"))


def test_replicated_tensors_are_checked():
    stream = io.BytesIO()
    inert.save({"w": np.ones(4, np.float32)}, stream, checksums=True)
    with pytest.raises(ChecksumError):
        inert.load(stream.getvalue()[:-1] + b"\0", "jax", sharding=on())


def test_replicas_that_share_host_memory_can_be_donated(tmp_path):
    inert.save({"w": np.zeros((2048, 1024), np.float32)}, tmp_path)
    array = inert.load(tmp_path, "jax", sharding=on())["w"]
    stepped = jax.jit(lambda w: w + 1, donate_argnums=0)(array)
    assert all((shard.data == 1).all() for shard in stepped.addressable_shards)


def test_pread_maps_nothing_for_columns(tmp_path, monkeypatch):
    inert.save(VALUES, tmp_path)
    monkeypatch.delattr("inert.storage.system.paging.map_file")
    array = inert.load(tmp_path, "jax", sharding=on(None, "y"), backend="pread")["matrix"]
    np.testing.assert_array_equal(array, VALUES["matrix"])
