"""What only Paddle has. `test_every_framework` runs this, in Paddle's own process."""

import numpy as np
import paddle
import pytest

import inert
from inert.errors import TensorError


def test_a_layer_is_saved_and_filled(tmp_path):
    saved, filled = paddle.nn.Linear(3, 4), paddle.nn.Linear(3, 4)
    inert.save(saved.state_dict(), tmp_path / "layer.safetensors")
    inert.open(tmp_path / "layer.safetensors").load_into(filled)
    assert np.array_equal(filled.weight.numpy(), saved.weight.numpy())
    assert filled.weight.inplace_version > saved.weight.inplace_version


def test_a_transposed_target_of_another_dtype_is_filled():
    array, base = np.arange(6, dtype="f4").reshape(2, 3), paddle.zeros([3, 2], "float64")
    inert.open(inert.numpy.save({"w": array})).load_into({"w": base.T})
    assert np.array_equal(base.numpy(), array.T)


def test_changing_a_result_changes_no_other(tmp_path):
    inert.save({"w": np.ones(4, "f4")}, tmp_path / "w.safetensors")
    checkpoint = inert.open(tmp_path / "w.safetensors", "paddle", paddle.CPUPlace())
    checkpoint["w"].zero_()
    assert checkpoint["w"].tolist() == [1, 1, 1, 1]


def test_what_cannot_be_stored_is_refused_by_name():
    with paddle.LazyGuard():
        lazy = paddle.nn.Linear(2, 2)
    for tensor, cause in [
        (paddle.ones([2, 2]).to_sparse_coo(2), "sparse"),
        (paddle.to_tensor(np.ones(2, "c16")), "complex128"),
        (lazy.weight, "not initialised"),
        (lazy, "not a tensor"),
    ]:
        with pytest.raises(TensorError, match=f"'w'.*{cause}"):
            inert.paddle.save({"w": tensor})
