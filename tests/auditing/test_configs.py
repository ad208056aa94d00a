import json

import numpy as np
import pytest
import safetensors.numpy
from auditing.folders import rules, write

from inert.jobs.auditing.job import audit

KERNEL = "someone/kernel@main:attend"
ST = "sentence_transformers.models"


@pytest.mark.parametrize(
    ("rule", "name", "config"),
    [
        ("remote-code", "config.json", {"auto_map": {"AutoModel": "org/repo--m.M"}}),
        ("remote-code", "tokenizer_config.json", {"auto_map": ["t.T", None]}),
        ("remote-code", "a/Preprocessor_Config.JSON", {"x": [{"auto_map": {"A": "p.P"}}]}),
        ("remote-code", "config.json", '{"\\u0061uto_map": {"A": "m.M"}}'),
        ("remote-code", "config.json", '\ufeff{"auto_map":\r\n{"A": "m.M"}}'),
        ("remote-code", "config.json", '{"auto_map": {"A": "m.M"}}'.encode("utf-16")),
        ("remote-code", "config.json", {"custom_pipelines": {"t": {"impl": "p.P"}}}),
        ("remote-code", "config.json", {"model_file": "model.py"}),
        ("remote-code", "model_index.json", {"_class_name": ["pipeline", "P"]}),
        (
            "trust-remote-code",
            "sentence_bert_config.json",
            {"model_args": {"trust_remote_code": True}},
        ),
        ("trust-remote-code", "run.yaml", "model:\n  trust_remote_code: yes"),
        ("hub-kernel", "config.json", {"attn_implementation": KERNEL}),
        ("hub-kernel", "config.json", {"_attn_implementation": {"text_config": KERNEL}}),
        ("hub-kernel", "config.json", {"text_config": {"_attn_implementation_internal": KERNEL}}),
        ("config-redirect", "config.json", {"configuration_files": ["config.4.0.json"]}),
        ("config-redirect", "config.json", {"transformers_weights": "adapter_model.bin"}),
        ("config-redirect", "modules.json", [{"type": f"{ST}.Pooling", "path": "../other"}]),
        ("foreign-module", "model_index.json", {"unet": ["my_unet", "UNet"]}),
        ("foreign-module", "modular_model_index.json", {"unet": ["os", "system", {}]}),
        (
            "foreign-module",
            "modular_model_index.json",
            {"unet": [None, None, {"type_hint": ["my_unet", "UNet"]}]},
        ),
        ("foreign-module", "modules.json", [{"type": "sentence_transformers_x.M", "path": ""}]),
        ("foreign-module", "modules.json", [{"type": f"{ST}/x--m.M", "path": ""}]),
        ("foreign-module", "router_config.json", {"types": {"q": "m.M"}, "structure": {}}),
        ("foreign-module", "2_Dense/config.json", {"activation_function": "pdb.set_trace"}),
        ("foreign-module", "adapter_config.json", {"auto_mapping": {"parent_library": "os"}}),
        ("foreign-module", "adapter_config.json", {"megatron_core": "antigravity"}),
        (
            "foreign-module",
            "config.json",
            {"module": "keras.utils", "class_name": "get_file", "config": {}},
        ),
        ("config-call", "config.json", {"loss": {"_target_": "builtins.print"}}),
        ("config-call", "model_config.yaml", "a: 1\n---\nb:\n- {'_target_': builtins.print}"),
        ("config-call", "c.yml", "key: &k _target_\nmodel:\n  *k : builtins.print"),
        ("config-call", "c.yaml", "a: !!python/object/apply:builtins.print [1]"),
        ("config-call", "hyperparams.yaml", "a: !apply:builtins.print [1]"),
        ("broken-file", "config.json", '{"auto_map": {"A": "m.M"}, "auto_map": null}'),
        ("broken-file", "config.json", "{"),
        ("broken-file", "config.json", "[" * 100_000),
        ("broken-file", "c.yaml", "[" * 100_000),
        ("broken-file", "c.yaml", "a: [1"),
        ("unchecked-format", "results.json", '{"a": 1}\n{"a": 2}'),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_each_setting(tmp_path, rule, name, config):
    assert rules(write(tmp_path, {name: config})) == {rule}


def test_honest_settings_pass(tmp_path):
    files = {
        "config.json": {
            "auto_map": {},
            "trust_remote_code": False,
            "_attn_implementation": "paged|flash_attention_2",
            "activation_function": "gelu_new",
            "_name_or_path": "org/repo",
            "sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"},
        },
        "added_tokens.json": {"auto_map": 7, "trust_remote_code": 8, "_target_": 9, "module": 3},
        "tokenizer_config.json": {"model_file": "spiece.model", "chat_template": None},
        "modules.json": [{"type": f"{ST}.Transformer", "path": ""}],
        "model_index.json": {
            "_class_name": "StableDiffusionPipeline",
            "safety_checker": ["stable_diffusion", "StableDiffusionSafetyChecker"],
            "unet": ["diffusers", "UNet2DConditionModel"],
            "image_encoder": [None, None],
        },
        "adapter_config.json": {
            "auto_mapping": {"parent_library": "transformers.models.gpt2.modeling_gpt2"},
            "megatron_core": "megatron.core",
        },
        "args.yaml": "trust_remote_code: false\nsize: !!python/tuple [1, 2]\nloop: &a [*a]",
    }
    assert not rules(write(tmp_path, files))


@pytest.mark.parametrize("library", ["diffusers", "stable_diffusion_mine"])
def test_a_script_that_stands_in_for_a_pipelines_library(tmp_path, library):
    write(tmp_path, {"p/model_index.json": {"unet": [library, "UNet"]}, "p/unet/notes.py": ""})
    assert rules(tmp_path) == {"script"}
    assert rules(write(tmp_path, {f"p/unet/{library}.py": ""})) == {"script", "remote-code"}


def test_a_finding_names_the_nested_key(tmp_path):
    config = {"vision config": {"layers": [{}, {"auto_map": {"A": "m.M"}}]}}
    (finding,) = audit(write(tmp_path, {"config.json": config})).findings
    assert finding.place == "['vision config'].layers[1].auto_map"
    assert (finding.file, finding.evidence) == ("config.json", "{'A': 'm.M'}")


def test_yaml_aliases_are_followed(tmp_path):
    text = "a: &a [x]\nb: &b {c: *a}\nauto_map: *b"
    (finding,) = audit(write(tmp_path, {"c.yaml": text})).findings
    assert (finding.rule, finding.evidence) == ("remote-code", "{'c': ['x']}")


def test_duplicate_keys_hide_nothing_in_safetensors_metadata():
    metadata = {"config": '{"a": 1, "a": 2, "auto_map": ["m.M"]}', "prose": "[draft] {"}
    (finding,) = audit(safetensors.numpy.save({"w": np.ones(1)}, metadata)).findings
    assert (finding.rule, finding.place) == ("broken-file", "__metadata__['config']")


@pytest.mark.parametrize("form", [json.dumps, repr])
def test_hydra_targets_in_safetensors_metadata(form):
    metadata = {"encoder": form({"_target_": "builtins.print"})}
    assert rules(safetensors.numpy.save({"w": np.ones(1)}, metadata)) == {"config-call"}


def test_keras_archives(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    import keras

    class Mine(keras.layers.Identity):
        pass

    def saved(*layers):
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, "relu"), *layers])
        model.compile("adam", keras.losses.mean_squared_error, metrics=["mae"])
        model.save(tmp_path / "m.keras")
        return rules(tmp_path) - {"unchecked-format"}  # its weights are HDF5

    assert not saved()
    assert saved(keras.layers.Lambda(lambda x: x + 1)) == {"keras-code"}
    assert saved(Mine()) == {"foreign-module"}
