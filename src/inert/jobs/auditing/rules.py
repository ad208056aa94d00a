"""Every rule of the audit: its id, its level, what it means and what to do about it."""

from typing import Literal, NamedTuple

Level = Literal["error", "warning", "note"]
LEVELS: tuple[Level, ...] = ("error", "warning", "note")  # the worst first


class Rule(NamedTuple):
    level: Level
    summary: str
    advice: str


class Hit(NamedTuple):
    """What a check yields. Text from a file is quoted in `evidence`."""

    rule: str
    evidence: str
    place: str = ""
    line: int | None = None


_READ_CODE = "Do not load the model until you have read that code, or remove the setting."
_REPLACE = "Replace the template with the one from the model's original publisher."

RULES = {
    "broken-file": Rule(
        "error",
        "A file is damaged, ambiguous, unreadable or past a limit",
        "Fetch it again. If it stays broken, do not load it: a loader may read it another way.",
    ),
    "link-escape": Rule(
        "error",
        "A symbolic link leaves the folder",
        "Remove the link, or replace it with a copy of the file that you meant.",
    ),
    "index-escape": Rule(
        "error",
        "A shard index points outside its folder",
        "Do not load the model; an honest index names only files beside it.",
    ),
    "index-pickle": Rule(
        "error",
        "A safetensors index points at a file that loaders would unpickle",
        "Do not load the model; every shard must be a real *.safetensors file.",
    ),
    "native-code": Rule(
        "error",
        "A native library or program",
        "Remove it; a model needs none, and its machine code cannot be audited.",
    ),
    "script": Rule("warning", "A script", "Remove it, or read it before anything runs it."),
    "unchecked-format": Rule(
        "warning",
        "A file that could hold a model, in a format that the audit cannot look into",
        "Remove it if you load the safetensors weights, or check it with a tool for its format.",
    ),
    "unknown-file": Rule(
        "note", "A binary file of no known kind", "Remove it if it is not needed."
    ),
    "pickle-import": Rule(
        "error",
        "A pickle names something other than a known tensor builder",
        "Do not unpickle it. `inert convert` extracts tensors without running anything.",
    ),
    "pickle-broken": Rule(
        "error",
        "A pickle cannot be read to its end",
        "Do not unpickle it: a loader runs everything that comes before the break.",
    ),
    "pickle": Rule(
        "warning",
        "A pickle that names only known tensor builders",
        "Convert it with `inert convert`, and remove it.",
    ),
    "remote-code": Rule("error", "A config asks for code that comes with a model", _READ_CODE),
    "custom-generate": Rule(
        "error",
        "transformers can run this folder in place of its own generate()",
        "Remove the custom_generate folder, or read its code first.",
    ),
    "trust-remote-code": Rule(
        "error",
        "A config grants itself trust_remote_code",
        "Remove the setting; only the caller should give that consent.",
    ),
    "hub-kernel": Rule("error", "A config names a kernel to download and run", _READ_CODE),
    "config-redirect": Rule(
        "error",
        "A config sends the loader to another file",
        "Remove the setting, so that what is loaded is what was reviewed.",
    ),
    "foreign-module": Rule(
        "error", "A config names a module outside the loader's own libraries", _READ_CODE
    ),
    "config-call": Rule("error", "A config names a Python object to call", _READ_CODE),
    "keras-code": Rule(
        "error",
        "A Keras layer carries or loads code",
        "Do not load the model; rebuild it in code of your own and load only its weights.",
    ),
    "template-escape": Rule("error", "A chat template reaches for Python's internals", _REPLACE),
    "template-include": Rule("error", "A chat template loads another file", _REPLACE),
    "template-invisible": Rule("error", "A chat template holds invisible characters", _REPLACE),
    "template-backdoor": Rule(
        "error", "A phrase in a message switches on an instruction or a URL", _REPLACE
    ),
    "template-mismatch": Rule(
        "warning",
        "Copies of a chat template disagree",
        "Keep one copy; which of them is used depends on the loader.",
    ),
    "template-phrase": Rule(
        "note",
        "A chat template looks for a phrase in messages",
        "Check that the model's documentation explains it.",
    ),
    "template-prose": Rule(
        "note",
        "A chat template adds text of its own to the prompt",
        "Check that you want the model to be told this.",
    ),
}
