import pytest
from support import W

import inert
from inert.errors import UsageError


@pytest.mark.parametrize("name", ["index.non-ema.json", "fp16.index.json", "INDEX.JSON"])
def test_every_job_knows_a_variant_s_index(tmp_path, name):
    inert.save({"a": W, "b": W}, tmp_path, max_shard_size=8)
    (tmp_path / "model.safetensors.index.json").rename(tmp_path / f"model.safetensors.{name}")
    assert list(inert.open(tmp_path)) == ["a", "b"]
    inert.save({"c": W}, tmp_path / "model.safetensors")
    with pytest.raises(UsageError, match="several models or variants"):
        inert.open(tmp_path)
    inert.save({"c": W}, tmp_path / "model-00002-of-00002.safetensors")
    assert not inert.verify(tmp_path, structure_only=True)
    assert not inert.audit(tmp_path).ok
