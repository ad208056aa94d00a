"""`test_libraries` runs these under `inert run`. Each checks which files inert really read."""

import json
import os
from pathlib import Path

import accelerate
import diffusers
import huggingface_hub as hub
import peft
import pytest
import safetensors.torch
import torch
import transformers
from standin.generation import generate
from transformers import AutoModelForCausalLM

import inert
from inert.checkpoint.reader import Reader

IDS = torch.tensor([[1, 2, 3, 4]])


@pytest.fixture
def read(monkeypatch):
    """Collect the paths of the files from which inert hands out tensors."""
    paths = set()

    def watch(name):
        method = getattr(Reader, name)

        def watched(self, files, *args, **options):
            paths.update(Path(f.name) for f in (files if name == "everything" else [files]))
            return method(self, files, *args, **options)

        monkeypatch.setattr(Reader, name, watched)

    for name in ("tensor", "part", "everything"):
        watch(name)
    return paths


def weights_in(folder):
    paths = set(Path(folder).glob("*.safetensors"))
    assert paths
    return paths


def tiny_llama(seed=0):
    torch.manual_seed(seed)
    sizes = {"vocab_size": 99, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, tie_word_embeddings=True)
    return AutoModelForCausalLM.from_config(config).eval()


def assert_same_state(a, b):
    torch.testing.assert_close(a.state_dict(), b.state_dict(), rtol=0, atol=0)


def test_the_module_is_inerts_and_is_executed_once():
    import safetensors.torch as again

    assert again is safetensors.torch
    assert transformers.modeling_utils.safe_save_file is again.save_file is inert.torch.save_file
    assert again.safe_open is inert.safe_open
    assert transformers.pytorch_utils.storage_ptr is again.storage_ptr


def test_pretrained_models_generate_and_round_trip_in_shards(read, tmp_path):
    for number, (folder, expected) in enumerate(json.loads(os.environ["EXPECTED_TOKENS"]).items()):
        model, tokens = generate(folder)
        assert tokens == expected
        assert weights_in(folder) <= read
        out = tmp_path / str(number)
        model.save_pretrained(out, max_shard_size="100MB")
        again = AutoModelForCausalLM.from_pretrained(out)
        assert len(weights_in(out)) > 1
        assert weights_in(out) <= read
        assert "lm_head.weight" not in inert.open(out)
        assert again.lm_head.weight is again.get_input_embeddings().weight
        assert_same_state(again, model)


def test_transformers_saves_over_the_files_that_it_has_mapped(read, tmp_path):
    tiny_llama().save_pretrained(tmp_path, max_shard_size="30KB")
    model = AutoModelForCausalLM.from_pretrained(tmp_path)
    model.save_pretrained(tmp_path, max_shard_size="30KB")
    assert_same_state(model, tiny_llama())
    assert_same_state(AutoModelForCausalLM.from_pretrained(tmp_path, disable_mmap=True), model)
    assert weights_in(tmp_path) < read


def test_peft_saves_and_loads_an_adapter(read, tmp_path):
    config = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    tuned = peft.get_peft_model(tiny_llama(), config).eval()
    tuned.save_pretrained(tmp_path)
    again = peft.PeftModel.from_pretrained(tiny_llama(), tmp_path)
    assert read == weights_in(tmp_path)
    assert torch.equal(again(IDS).logits, tuned(IDS).logits)
    assert not torch.equal(again(IDS).logits, tiny_llama()(IDS).logits)


@pytest.mark.parametrize("max_shard_size", ["10GB", "20KB"])
def test_diffusers_round_trips_a_model(max_shard_size, read, tmp_path):
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}
    model = diffusers.UNet2DModel(8, block_out_channels=(8, 8), norm_num_groups=4, **blocks)
    model.save_pretrained(tmp_path, max_shard_size=max_shard_size)
    assert_same_state(diffusers.UNet2DModel.from_pretrained(tmp_path), model)
    assert read == weights_in(tmp_path)


def test_accelerate_offloads_to_disk(read, tmp_path):
    tiny_llama().save_pretrained(tmp_path)
    places = dict.fromkeys(
        ["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], "cpu"
    )
    model = AutoModelForCausalLM.from_pretrained(
        tmp_path, device_map=places | {"model.layers": "disk"}, offload_folder=tmp_path / "offload"
    )
    assert model.model.layers[0].mlp.up_proj.weight.is_meta
    read.clear()
    torch.testing.assert_close(model(IDS).logits, tiny_llama()(IDS).logits)
    assert read == weights_in(tmp_path)  # during the forward pass


def test_accelerate_saves_and_restores_its_state(read, tmp_path):
    accelerator = accelerate.Accelerator(cpu=True)
    model = accelerator.prepare(tiny_llama())
    accelerator.save_state(tmp_path)
    model.load_state_dict(tiny_llama(seed=1).state_dict())
    accelerator.load_state(tmp_path)
    assert_same_state(model, tiny_llama())
    assert read == weights_in(tmp_path)


@pytest.mark.parametrize("max_shard_size", ["5GB", "30KB"])
def test_the_hubs_helpers_round_trip_a_model(max_shard_size, read, tmp_path):
    hub.save_torch_model(tiny_llama(), tmp_path, max_shard_size=max_shard_size)
    model = tiny_llama(seed=1)
    hub.load_torch_model(model, tmp_path)
    assert_same_state(model, tiny_llama())
    assert read == weights_in(tmp_path)


def test_the_hubs_mixin_round_trips_a_model(read, tmp_path):
    class Model(torch.nn.Module, hub.PyTorchModelHubMixin):
        def __init__(self):
            super().__init__()
            self.first = self.tied = torch.nn.Linear(3, 3)

    model = Model()
    model.save_pretrained(tmp_path)
    assert_same_state(Model.from_pretrained(tmp_path, strict=True), model)
    assert read == weights_in(tmp_path)


def test_torchs_own_checkpoint_reader(read, tmp_path):
    import torch.distributed.checkpoint as dcp

    tiny_llama().model.save_pretrained(tmp_path)
    model = tiny_llama(seed=1).model
    dcp.load(model.state_dict(), storage_reader=dcp.HuggingFaceStorageReader(str(tmp_path)))
    assert_same_state(model, tiny_llama().model)
    assert read == weights_in(tmp_path)
