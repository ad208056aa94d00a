"""Small models for the remote tests."""

import numpy as np
import safetensors.numpy


def weights(seed: int = 0, count: int = 6, rows: int = 300) -> dict[str, np.ndarray]:
    """Each tensor is larger than the bytes that come with the first request."""
    random = np.random.default_rng(seed)
    return {f"layer.{n}": random.random((rows, 256), np.float32) for n in range(count)}


def encoded(seed: int = 0, **sizes: int) -> bytes:
    return safetensors.numpy.save(weights(seed, **sizes))


def assert_same(got, want) -> None:
    assert sorted(got) == sorted(want)
    for name in want:
        np.testing.assert_array_equal(got[name], want[name], strict=True)
