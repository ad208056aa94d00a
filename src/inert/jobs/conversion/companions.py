"""Sort the files beside a model's weights into those to copy and those to leave behind."""

import re

from inert.checkpoint.discovery import is_hidden
from inert.errors import FormatError
from inert.format.shard_index import inner_path
from inert.jobs.containers.folders import Weights, require_inside
from inert.jobs.containers.streams import pickle_streams
from inert.storage.folder import Folder
from inert.storage.source import Source

_BOOKKEEPING = re.compile(r"(?:^|/)(?:\.git|\.cache|\.inert-[^/]*)(?:/|$)")
_PICKLE = "a pickle, or an archive that may hold one"
_BY_NAME = {
    r".*\.index(\.[\w-]+)?\.json": "an old index",
    r".*\.(sig|asc|minisig|sigstore|sigstore\.json)": "a signature of the old files",
    r"((sha\d*|md5|b[23])sums?|checksums?)(\.\w+)?|.*\.(sha\d*|md5|b3)(sums?)?": (
        "a checksum list of the old files"
    ),
    r".*\.(pkl|pickle|pt|pth|ckpt|pdparams|pdopt|joblib|dill)": _PICKLE,
    r".*(pytorch|adapter)_model.*\.bin": _PICKLE,
    r".*\.(safetensors|h5|keras|msgpack|ot|onnx|onnx_data|gguf|tflite|mlmodel)"
    r"|(model|openvino_.*model|ggml.*)\.bin": ("another copy of the weights"),
}


def companions(
    folder: Folder, files: list[str], weights: list[Weights]
) -> tuple[dict[str, Source], dict[str, str]]:
    """Give the files to copy, and the reason for each that is not."""
    converted = {path for one in weights for path in (one.path, *one.shards)}
    copies, skipped = {}, {}
    for path in files:
        if found := _BOOKKEEPING.search(path):
            skipped[path[: found.end()]] = "bookkeeping"
        elif path not in converted:
            require_inside(folder, path)
            if isinstance(verdict := _judge(folder, path), str):
                skipped[path] = verdict
            else:
                copies[path] = verdict
    return copies, skipped


def _judge(folder: Folder, path: str) -> Source | str:
    try:
        inner_path(path)
    except FormatError:
        return "its name is not safe on every system"
    name = path.rpartition("/")[2]
    for pattern, reason in _BY_NAME.items():
        if re.fullmatch(pattern, name, re.IGNORECASE):
            return reason
    if is_hidden(path) and name != ".gitattributes":  # such as .env, which may hold a secret
        return "a hidden file"
    try:
        source = folder.file(path)
    except IsADirectoryError:
        return "a link to a folder"
    return _PICKLE if next(pickle_streams(source), None) else source
