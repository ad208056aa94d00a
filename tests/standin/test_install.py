"""`inert.install`, with the real package installed and without it."""

import sys

import pytest
from standin.programs import output, python_without_safetensors, run


@pytest.fixture(scope="module", params=["with safetensors", "without safetensors"])
def python(request, tmp_path_factory):
    if request.param == "with safetensors":
        return sys.executable
    return python_without_safetensors(tmp_path_factory.mktemp("environment"))


INSTALLED = """
import importlib.metadata, importlib.util, pickle, sys
import inert
inert.install()
path = list(sys.path)
inert.install()
assert sys.path == path
assert not {"numpy", "torch"} & set(sys.modules)

for name in ("", ".numpy", ".torch", ".flax", ".tensorflow", ".mlx", ".paddle"):
    assert "standin" in importlib.util.find_spec("safetensors" + name).origin
assert importlib.util.find_spec("safetensors.absent") is None

import safetensors.numpy
from safetensors._safetensors_rust import SafetensorError
assert importlib.metadata.version("safetensors") == safetensors.__version__ == "0.8.0"
assert safetensors.numpy.load_file is inert.numpy.load_file
assert SafetensorError is inert.SafetensorError
for name in "SafetensorError TensorSpec deserialize safe_open serialize serialize_file".split():
    assert getattr(safetensors, name) is getattr(inert, name)
assert inert.__version__ != safetensors.__version__ and inert.numpy.__name__ == "inert.numpy"
"""


def test_every_name_is_inerts(python):
    output(python, "-c", INSTALLED)


def test_nothing_changes_unasked(python):
    program = (
        "import inert.numpy, inert.integrations.standin, importlib.util as u;"
        "print(u.find_spec('safetensors'))"
    )
    found = output(python, "-c", program)
    assert "standin" not in found
    assert (found != "None") == (python == sys.executable)


def test_too_late_is_said_clearly():
    done = run(sys.executable, "-c", "import safetensors, inert; inert.install()")
    assert done.returncode == 1
    assert "came too late" in done.stderr
    assert "inert run" in done.stderr


WORKERS = """
import multiprocessing, inert

def reader():
    import safetensors
    return safetensors.safe_open.__module__

if __name__ == "__main__":
    inert.install()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(reader))
"""


def test_spawned_workers_have_it_too(python, tmp_path):
    (tmp_path / "workers.py").write_text(WORKERS)
    assert output(python, tmp_path / "workers.py").startswith("inert.")


@pytest.mark.parametrize(
    ("module", "package"),
    [("flax", "jax"), *((name, name) for name in ("torch", "tensorflow", "mlx", "paddle"))],
)
def test_a_module_whose_framework_is_absent_cannot_be_imported(module, package):
    program = f"import sys, inert; sys.modules[{package!r}] = None; inert.install()"
    done = run(sys.executable, "-c", f"{program}; import safetensors.{module}")
    assert done.stderr.splitlines()[-1].startswith("ModuleNotFoundError")
    assert package in done.stderr.splitlines()[-1]
