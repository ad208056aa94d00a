"""`inert run`."""

import json
import os
import signal
import subprocess
import sys

import pytest
from distributed.loopback import on_loopback
from standin.programs import INERT_RUN, bare_python, output, run
from support import linux_only, posix_only

REPORT = """
import json, sys, safetensors
print(json.dumps([__name__, safetensors.safe_open.__module__.split(".")[0], *sys.argv[1:]]))
"""
ARGUMENTS = ["--help", "-m", "--", "two words", "", "--version"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "report.py").write_text(REPORT)
    return tmp_path


@pytest.mark.parametrize(
    "words",
    [
        ["report.py"],
        ["--", "report.py"],
        ["-u", "report.py"],
        ["-Xfaulthandler", "report.py"],
        ["-m", "report"],
        ["-c", REPORT],
        [sys.executable, "report.py"],
    ],
)
def test_each_form_gets_inert_and_its_own_arguments(words, folder):
    printed = output(*INERT_RUN, *words, *ARGUMENTS, cwd=folder)
    assert json.loads(printed) == ["__main__", "inert", *ARGUMENTS]


@linux_only
def test_torchrun_passes_it_to_its_workers(folder):
    words = ["torchrun", "--nproc-per-node=1", "report.py"]
    printed = output(*INERT_RUN, *words, cwd=folder, env=on_loopback())
    assert json.loads(printed) == ["__main__", "inert"]


def test_the_users_path_and_sitecustomize_still_count(folder):
    (folder / "sitecustomize.py").write_text("print('customised')")
    environment = {**os.environ, "PYTHONPATH": str(folder)}
    *_, customised, report = output(*INERT_RUN, "-m", "report", env=environment).splitlines()
    assert (customised, json.loads(report)) == ("customised", ["__main__", "inert"])


def test_install_inside_run_does_nothing():
    output(*INERT_RUN, "-c", "import safetensors, inert; inert.install()")


def test_input_and_exit_status_pass_through():
    assert run(*INERT_RUN, "-c", "raise SystemExit(int(input()))", input="42").returncode == 42


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL", "SIGPIPE"])
def test_a_signal_ends_the_program_and_shows_in_the_status(name):
    command = [*INERT_RUN, "sh", "-c", "echo ready; read line"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        process.send_signal(signal.Signals[name])
        assert process.wait(30) == -signal.Signals[name]


@pytest.mark.parametrize("word", ["absent.py", "no-such-command", ""])
def test_what_cannot_be_run_is_one_line(word):
    done = run(*INERT_RUN, word)
    assert done.returncode == 2
    assert done.stderr.startswith(f"inert: cannot run {word!r}")


def test_a_python_without_inert_runs_until_it_wants_safetensors(tmp_path):
    python, _ = bare_python(tmp_path)
    done = run(*INERT_RUN, python, "-c", "print('started'); import safetensors")
    assert done.stdout.strip() == "started"
    assert "install inert in that environment" in done.stderr


def test_help_is_ours_only_as_the_first_word():
    assert "Usage: inert run" in output(*INERT_RUN, "-h")
