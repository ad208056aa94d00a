"""What only JAX has: 32 bits by default, keys, tracers and shards."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import inert
from inert.errors import TensorError


@pytest.mark.parametrize(
    ("value", "dtype"), [(2**31, "i8"), (-(2**31) - 1, "i8"), (2**32, "u8"), (1e300, "f8")]
)
def test_a_value_that_needs_x64_is_refused_on_every_path(value, dtype):
    content = inert.numpy.save({"fine": np.ones(2, dtype), "ids": np.array([1, value], dtype)})
    checkpoint = inert.open(content, "jax")
    for read in (checkpoint.load, lambda: checkpoint["ids"], lambda: checkpoint.slice("ids")[1]):
        with pytest.raises(TensorError, match=r"'ids'.*jax_enable_x64"):
            read()
    with jax.enable_x64(True):
        assert checkpoint["ids"].tolist() == [1, value]


def test_values_that_fit_are_narrowed_as_jax_does():
    arrays = {
        "i": np.array([-(2**31), 2**31 - 1]),
        "u": np.array(2**32 - 1, "u8"),
        "f": np.array([1 / 3, np.inf, np.nan]),
    }
    for name, tensor in inert.flax.load(inert.numpy.save(arrays)).items():
        np.testing.assert_array_equal(tensor, jnp.array(arrays[name]), strict=True)


def test_what_has_no_values_is_refused_by_name():
    deleted = jnp.ones(3)
    deleted.delete()
    for tensor, cause in [
        (deleted, "deleted"),
        (jax.random.key(0), "key_data"),
        (jax.ShapeDtypeStruct((1,), "f4"), "no values"),
        (jnp.ones(2, jnp.int4), "int4"),
    ]:
        with pytest.raises(TensorError, match=f"'w'.*{cause}"):
            inert.flax.save({"w": tensor})
    with pytest.raises(TensorError, match=r"'w'.*no values"):
        jax.jit(lambda x: inert.flax.save({"w": x}))(1.0)


SHARDED = """
import tracemalloc, jax, numpy as np, inert
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

mesh = Mesh(np.array(jax.devices()).reshape(2, 2), ("x", "y"))
for shape in ((4, 6), (3000, 2000), (2, 3_000_000)):
    whole = np.random.default_rng(0).random(shape, "f4")
    expected = inert.numpy.save({"w": whole})
    for spec in (P(), P("x"), P(None, "y"), P("y", "x")):
        sharded = {"w": jax.device_put(whole, NamedSharding(mesh, spec))}
        tracemalloc.start()
        inert.save(sharded, "w.safetensors", durable=False)
        assert tracemalloc.get_traced_memory()[1] < 12e6, "it was gathered whole"
        tracemalloc.stop()
        assert open("w.safetensors", "rb").read() == expected, (shape, spec)
"""


def test_sharded_arrays_are_saved_block_by_block(tmp_path):
    four = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    subprocess.run([sys.executable, "-c", SHARDED], cwd=tmp_path, env=os.environ | four, check=True)


def test_flax_save_takes_what_numpy_does_as_the_reference_does():
    import safetensors.flax

    class Param:
        def __array__(self, dtype=None, copy=None):
            return np.arange(3.0)

    state = {"step": 7, "rate": 0.5, "done": False, "sizes": [1, 2], "param": Param()}
    assert inert.flax.save(state) == safetensors.flax.save(dict(state))
    with pytest.raises(TensorError, match="'layer': it is of type dict"):
        inert.flax.save({"layer": state})
