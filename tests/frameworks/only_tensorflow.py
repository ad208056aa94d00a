"""What only TensorFlow has. `test_every_framework` runs this, in TensorFlow's own process."""

import numpy as np
import pytest
import tensorflow as tf

import inert
from inert.errors import TensorError


def test_variables_are_saved():
    layer = tf.keras.layers.Dense(3)
    layer.build((None, 2))
    variables = {"plain": tf.Variable([1.0, 2.0]), "keras": layer.kernel}
    arrays = {name: variable.numpy() for name, variable in variables.items()}
    assert inert.tensorflow.save(variables) == inert.numpy.save(arrays)


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (tf.constant(["text"]), "no dtype for string"),
        (tf.constant([1j], tf.complex128), "no dtype for complex128"),
        (tf.sparse.from_dense([0, 1]), "SparseTensor"),
        (tf.ragged.constant([[1], [2, 3]]), "RaggedTensor"),
        (tf.TensorShape([1]), "not a tensor"),
    ],
)
def test_what_cannot_be_stored_is_refused_by_name(tensor, cause):
    with pytest.raises(TensorError, match=f"'w'.*{cause}"):
        inert.tensorflow.save({"w": tensor})


def test_a_graph_gets_constants_and_has_nothing_to_save():
    array = np.arange(1 << 20, dtype="f4")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tensors = inert.tensorflow.load(inert.numpy.save({"w": array}))
        assert np.array_equal(session.run(tensors["w"]), array)
        with pytest.raises(TensorError, match="'w': it is symbolic"):
            inert.tensorflow.save(tensors)
