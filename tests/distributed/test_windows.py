"""Any box of any tensor, read as a window and located for writing, against numpy."""

import io

import numpy as np
import pytest

import inert
from inert.checkpoint.filling import fill
from inert.checkpoint.windows import window
from inert.format.boxes import byte_box


def cases(count):
    random = np.random.default_rng(7)
    for _ in range(count):
        shape = tuple(random.integers(1, 7, random.integers(0, 5)).tolist())
        whole = np.asarray(random.integers(0, 100, shape), random.choice(["u1", "f2", "i8"]))
        ends = [sorted(random.integers(0, size + 1, 2).tolist()) for size in shape]
        box = [
            range(*pair) if random.random() < 0.5 else range(size)
            for pair, size in zip(ends, shape, strict=True)
        ]
        yield whole, box, whole[(*(slice(pick.start, pick.stop) for pick in box), ...)]


@pytest.mark.parametrize("run_bytes", [7, 8 << 20])
@pytest.mark.parametrize("mapped", [True, False])
def test_a_window_holds_its_box(run_bytes, mapped):
    for whole, box, expected in cases(300):
        stream = io.BytesIO()
        inert.save({"before": np.ones(3), "w": whole}, stream, checksums=True)
        (file,) = inert.open(stream.getvalue()).files()
        file.source.run_bytes, file.source.gap = run_bytes, 8
        part, out = window(file, "w", box, peek=mapped), np.zeros(expected.shape, whole.dtype)
        fill("test", {"w": part}, {"w": out}, strict=True)
        np.testing.assert_array_equal(out, expected)
        assert b"".join(map(bytes, part.chunks("w"))) == expected.tobytes()


def test_the_runs_of_a_box_are_its_bytes():
    for whole, box, expected in cases(300):
        place, data = byte_box(whole.shape, box, whole.itemsize), whole.tobytes()
        assert b"".join(data[at : at + place.run] for at in place.starts()) == expected.tobytes()
