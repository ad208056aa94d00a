"""Build small model folders, and sum up their audits."""

import io
import json
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import safetensors.numpy

from inert.jobs.auditing.job import audit

WEIGHTS = safetensors.numpy.save({"w": np.ones(4, np.float32)})
CALL = b"cbuiltins\nprint\n(S'ran'\ntR."
TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{{ message.content }}<|im_end|>\n{% endfor %}"
)


def write(folder: Path, files: dict) -> Path:
    """Write bytes and text as they are, and anything else as JSON."""
    for name, content in files.items():
        if not isinstance(content, bytes | str):
            content = json.dumps(content)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def rules(source, **options) -> set[str]:
    """Give the rules of the errors and warnings."""
    return {f.rule for f in audit(source, **options).findings if f.level != "note"}
