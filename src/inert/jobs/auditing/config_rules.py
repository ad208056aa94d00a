"""The settings that make a loader run code or read another file, as one table.

A row is a key, wherever it is nested, and a test of its value. Its comment names the code that
acts on the key. Older releases of a library guard less than new ones, so rows ignore guards.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from inert.errors import FormatError
from inert.format.shard_index import inner_path


class Setting(NamedTuple):
    value: Any
    siblings: Mapping[str, Any]
    file: str  # the config's base name, in lower case


Test = Callable[[Setting], object]

_DOTTED_NAME = re.compile(r"\w+(\.\w+)*")
_KERAS = ("keras", "keras_hub", "keras_cv", "keras_nlp", "tf_keras", "tensorflow.python.keras")
_KERAS_CODE = ("Lambda", "__lambda__", "TorchModuleWrapper", "TFSMLayer")
# Beside layers, the keras package has functions that fetch files and switch safe mode off.
_KERAS_TOOLS = re.compile(r"\.(utils|config|saving|datasets|preprocessing|backend|models)\b")
# A pipeline may name a component's library by the diffusers.pipelines module that defines it.
_PIPELINE_MODULE = re.compile(
    r"(stable_(diffusion|audio|cascade)|kandinsky|hunyuan|ltx|controlnet|latent_diffusion)\w*"
    r"|ace_step|alt_diffusion|audio_diffusion|audioldm2|blip_diffusion|consisid|cosmos"
    r"|deepfloyd_if|flux2?|kolors|paint_by_example|pag|shap_e|spectrogram_diffusion|unclip"
    r"|unidiffuser|versatile_diffusion|vq_diffusion|wuerstchen"
)


def _text(setting: Setting) -> bool:
    """A vocabulary can hold any word as a key, but with a number for its value."""
    return isinstance(setting.value, str) and bool(setting.value)


def _filled(setting: Setting) -> bool:
    return isinstance(setting.value, str | list | dict) and bool(setting.value)


def _granted(setting: Setting) -> bool:
    return setting.value == 1 or _filled(setting)  # to Python, the text "false" is true too


def _strings(value: Any) -> list[str]:
    values = value.values() if isinstance(value, dict) else [value]
    return [text for text in values if isinstance(text, str)]


def _within(name: str, *packages: str) -> bool:
    return bool(_DOTTED_NAME.fullmatch(name)) and f"{name}.".startswith(
        tuple(f"{package}." for package in packages)
    )


def _outside(*packages: str, file: str = "") -> Test:
    return lambda setting: (
        re.search(file, setting.file)
        and any(not _within(name, *packages) for name in _strings(setting.value))
    )


def _kernel(setting: Setting) -> bool:
    """Look for `org/repo`, alone or in the object that gives each sub-model its own."""
    level = [setting.value]
    while level:
        if any(isinstance(value, str) and "/" in value for value in level):
            return True
        level = [value for entry in level if isinstance(entry, dict) for value in entry.values()]
    return False


def _leaves(setting: Setting) -> bool:
    try:
        return _text(setting) and not inner_path(setting.value)
    except FormatError:
        return bool(setting.value != ".")


def _keras_module(setting: Setting) -> bool:
    kind = setting.siblings.get("class_name")
    if not (_text(setting) and isinstance(kind, str) and "config" in setting.siblings):
        return False
    if setting.value == "builtins":  # how Keras writes its own activations and losses
        return kind != "function"
    is_tool = kind[:1].islower() and _KERAS_TOOLS.search(setting.value)
    return bool(is_tool) or not _within(setting.value, *_KERAS)


def foreign_component(setting: Setting) -> bool:
    """Test any key of a diffusers pipeline's index: `[library, class]` is imported."""
    match setting.value:
        case [str(library), str(), *_] if "model_index" in setting.file:
            known = _within(library, "diffusers", "transformers", "onnxruntime.training")
            return not (known or _PIPELINE_MODULE.fullmatch(library))
    return False


_SENTENCE_TRANSFORMERS = "sentence_transformers"
_ACTIVATION = _outside("torch.nn")


def _dotted_activation(setting: Setting) -> object:
    """transformers has the same keys, for plain names such as "gelu"."""
    return _text(setting) and "." in setting.value and _ACTIVATION(setting)


TABLE: dict[str, tuple[str, Test]] = {
    # transformers: dynamic_module_utils.py, for models, tokenizers and processors alike
    "auto_map": ("remote-code", _filled),
    # transformers: pipelines/__init__.py
    "custom_pipelines": ("remote-code", _filled),
    # transformers: generation/utils.py
    "custom_generate": ("remote-code", _text),
    # sentence-transformers passes parts of its configs on as keyword arguments
    "trust_remote_code": ("trust-remote-code", _granted),
    # transformers: configuration_utils.py and integrations/hub_kernels.py
    **{
        f"{prefix}{part}_implementation{suffix}": ("hub-kernel", _kernel)
        for part in ("attn", "experts")
        for prefix, suffix in (("", ""), ("_", ""), ("_", "_internal"))
    },
    # transformers: configuration_utils.py and modeling_utils.py
    "configuration_files": ("config-redirect", _filled),
    "transformers_weights": ("config-redirect", _text),
    # diffusers: pipelines/pipeline_loading_utils.py; a list here is [file, class]
    "_class_name": ("remote-code", lambda s: isinstance(s.value, list) and s.value),
    # diffusers: modular_pipelines/modular_pipeline.py
    "type_hint": ("foreign-module", foreign_component),
    # sentence-transformers: base/model.py, modules/router.py, dense.py and word_embeddings.py
    "type": ("foreign-module", _outside(_SENTENCE_TRANSFORMERS, file=r"^modules\.json")),
    "path": ("config-redirect", lambda s: s.file == "modules.json" and _leaves(s)),
    "types": (
        "foreign-module",
        lambda s: "structure" in s.siblings and _outside(_SENTENCE_TRANSFORMERS)(s),
    ),
    "tokenizer_class": ("foreign-module", _outside(_SENTENCE_TRANSFORMERS, file="^wordembedding")),
    "activation_function": ("foreign-module", _dotted_activation),
    # sentence-transformers: cross_encoder/model.py
    "activation_fn": ("foreign-module", _dotted_activation),
    "sbert_ce_default_activation_function": ("foreign-module", _ACTIVATION),
    # peft: auto.py and tuners/lora/tp_layer.py
    "parent_library": ("foreign-module", _outside("transformers", "diffusers", "peft", "timm")),
    "megatron_core": ("foreign-module", _outside("megatron.core")),
    # mlx-lm: utils.py executes the file. Tokenizer configs use the key for their vocabulary.
    "model_file": (
        "remote-code",
        lambda s: _text(s) and (s.file == "config.json" or s.value.endswith(".py")),
    ),
    # Hydra: instantiate() imports the target and calls it
    "_target_": ("config-call", _text),
    # Keras: saving/serialization_lib.py
    "class_name": ("keras-code", lambda s: s.value in _KERAS_CODE and "config" in s.siblings),
    "module": ("foreign-module", _keras_module),
}
