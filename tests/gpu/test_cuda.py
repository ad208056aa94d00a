"""The plain path and the pipeline on a real GPU."""

import pytest
import safetensors.torch
import torch
from gpu.samples import assert_same, blanks, sample

import inert
from inert.frameworks import cuda

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA GPU")
MB = 1_000_000


@pytest.fixture(autouse=True, params=["0", "1"], ids=["plain", "pipeline"])
def pipeline(request, monkeypatch):
    monkeypatch.setenv(cuda.SWITCH, request.param)
    return request.param == "1"


@pytest.fixture(scope="module")
def tensors():
    """Enough to go round the pool several times."""
    large = {f"large{i}": torch.randn(50_000_001) for i in range(4)}
    return sample(0, 40 * MB, 200) | large


@pytest.fixture(scope="module")
def path(tensors, tmp_path_factory):
    path = tmp_path_factory.mktemp("cuda") / "model.safetensors"
    inert.save(tensors, path, durable=False)
    yield path
    path.unlink()


def keep_busy():
    """Queue work that takes far longer to do than to ask for."""
    matrix = torch.ones(8192, 8192, device="cuda")
    for _ in range(30):
        matrix @ matrix


def test_results_survive_later_loads(tensors, path, tmp_path):
    first = inert.load(path, "torch", "cuda")
    inert.save({"zeros": torch.zeros(100 * MB)}, tmp_path, durable=False)
    inert.load(tmp_path, "torch", "cuda")
    assert_same(first, tensors)
    assert all(t.is_cuda and t.untyped_storage().nbytes() == t.nbytes for t in first.values())


def test_load_into_follows_the_callers_stream(tensors, path):
    with torch.cuda.stream(torch.cuda.Stream()):
        targets = blanks(tensors, "cuda")
        keep_busy()
        targets["large0"].zero_()  # queued first, so it must not land last
        inert.open(path).load_into(targets)
        assert_same(targets, tensors)


def test_save_follows_the_callers_stream(tensors, path, tmp_path):
    with torch.cuda.stream(torch.cuda.Stream()):
        loaded = inert.load(path, "torch", "cuda")
        keep_busy()
        loaded["large0"].neg_()
        inert.save(loaded, tmp_path, durable=False)
    assert_same(inert.load(tmp_path, "torch"), tensors | {"large0": -tensors["large0"]})


def test_views_and_casts(tmp_path):
    values = torch.randn(3000, 2000)
    inert.save({"w": values.cuda().T}, tmp_path)
    assert torch.equal(safetensors.torch.load_file(tmp_path / "model.safetensors")["w"], values.T)
    assert torch.equal(
        inert.load(tmp_path, "torch", 0, dtype="bf16")["w"].cpu(), values.T.bfloat16()
    )


def test_memory_stays_within_its_bounds(tensors, path, tmp_path, pipeline, monkeypatch):
    pinned, allocate = [], cuda.CudaLink.pinned
    monkeypatch.setattr(
        cuda.CudaLink, "pinned", lambda link, size: pinned.append(size) or allocate(link, size)
    )
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    loaded = inert.load(path, "torch", "cuda")
    assert sum(pinned) < 512 * MB and bool(pinned) == pipeline
    pinned.clear()
    inert.save(loaded, tmp_path, durable=False)
    assert sum(pinned) < 512 * MB and bool(pinned) == pipeline
    size = sum(tensor.nbytes for tensor in tensors.values())
    assert torch.cuda.max_memory_allocated() - before < size + 256 * MB


def test_the_last_gpu_of_several(tensors, path):
    if (last := torch.cuda.device_count() - 1) == 0:
        pytest.skip("there is only one GPU")
    loaded = inert.load(path, "torch", f"cuda:{last}")
    assert {tensor.device.index for tensor in loaded.values()} == {last}
    assert_same(loaded, tensors)
