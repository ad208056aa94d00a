"""Write checkpoints in forms old and new, and compare a conversion with torch's own values."""

import io
import pickle
import struct
import subprocess
import sys
import tarfile
import zipfile

import torch
from safetensors.torch import load_file

import inert


class Call:
    """Pickles as a call of `function`."""

    def __init__(self, function, *args, state=None):
        self.reduced = (function, args, state)

    def __reduce__(self):
        return self.reduced


def saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return file.getvalue()


def legacy(value, **options):
    return saved(value, _use_new_zipfile_serialization=False, **options)


def numpy_file(save, *args, **arrays):
    save(file := io.BytesIO(), *args, **arrays)
    return file.getvalue()


def rezipped(data, change=lambda name, content: content, method=zipfile.ZIP_STORED, extra=()):
    """Copy a zip through `change`, which drops a member by returning None."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w", method) as new:
        for name, content in [*((name, old.read(name)) for name in old.namelist()), *extra]:
            if (content := change(name, content)) is not None:
                with new.open(name, "w", force_zip64=True) as member:
                    member.write(content)
    return file.getvalue()


def old_tar(tensors):
    """Write float tensors as torch's first format, each through a view of its storage."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return str(id(value)) if isinstance(value, torch.Tensor) else None

    def dump(value):
        return pickle.dumps(value, 2)

    storages, geometry, views = dump(len(tensors)), dump(len(tensors)), []
    for n, tensor in enumerate(tensors.values()):
        data = torch.empty(0).set_(tensor.untyped_storage()).numpy().tobytes()
        count = len(data) // 4
        storages += dump((n, "cpu", torch.FloatStorage)) + struct.pack("<q", count + 1)
        storages += b"\xff" * 4 + data
        views.append((1000 + n, n, 1, count))
        numbers = (tensor.dim(), *tensor.shape, *tensor.stride(), tensor.storage_offset())
        geometry += dump((id(tensor), 1000 + n, None)) + struct.pack(f"<{len(numbers)}q", *numbers)
    Pickler(main := io.BytesIO(), 2).dump(tensors)
    members = {"storages": storages + dump(views), "tensors": geometry, "pickle": main.getvalue()}
    return tarred({"sys_info": dump({}), **members}.items())


def tarred(members):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return file.getvalue()


def converted(folder, data, **options):
    """Convert bytes from a file whose name says nothing, and load the result with the reference."""
    (folder / "source").write_bytes(data)
    report = inert.convert(folder / "source", folder / "out.safetensors", force=True, **options)
    # Copied, or the mapping on Windows would keep the next call from replacing the file.
    mapped = load_file(folder / "out.safetensors")
    return {name: tensor.clone() for name, tensor in mapped.items()}, report


def assert_same(actual, expected):
    """Compare names, dtypes, shapes and bits."""
    assert sorted(actual) == sorted(expected)
    for name, tensor in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (tensor.dtype, tensor.shape), name
        assert torch.equal(_bits(actual[name]), _bits(tensor)), name


def _bits(tensor):
    flat = tensor.detach().as_subclass(torch.Tensor).resolve_conj().resolve_neg().reshape(-1)
    return torch.empty(flat.shape, dtype=flat.dtype).copy_(flat).view(torch.uint8)


def left_out(report):
    kinds = {}
    for group in report.left_out:
        kinds.setdefault(group.kind, []).extend(group.names)
    return kinds


def command(*args, prelude=""):
    """Run the command in a new process."""
    code = f"{prelude}\nfrom inert.cli.app import main\nmain()"
    words = [sys.executable, "-c", code, *map(str, args)]
    return subprocess.run(words, capture_output=True, text=True, check=False)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
