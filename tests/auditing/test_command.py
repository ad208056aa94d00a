import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from auditing.folders import WEIGHTS, write

import inert
from inert.jobs.auditing.rules import RULES


def run(*arguments, cwd=None):
    script = (
        "import atexit, sys; from inert.cli.app import main; "
        "atexit.register(lambda: 'torch' in sys.modules and sys.stderr.write('torch')); main()"
    )
    command = [sys.executable, "-c", script, "audit", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


@pytest.fixture
def model(tmp_path):
    files = {
        "model.safetensors": WEIGHTS,
        "a b.jinja": "\n{% include '[x](y)\\x1b' %}",
        "tool.py": "",
    }
    return write(tmp_path / "model", files)


def test_exit_codes(model):
    result = run(model)
    assert (result.returncode, result.stderr) == (1, "")
    assert "error: a b.jinja, line 2 [template-include]" in result.stdout
    assert "trained honestly" in result.stdout
    assert "\x1b" not in result.stdout
    assert (
        run(model, "--ignore", "template-include", "--ignore", "template-invisible").returncode == 0
    )
    assert run(model / "tool.py", "--fail-on", "warning").returncode == 1
    for wrong in (
        [model / "missing"],
        [model, "--ignore", "nothing"],
        [model, "--json", "--sarif"],
    ):
        result = run(*wrong)
        assert (result.returncode, result.stdout) == (2, "")
        assert result.stderr.startswith("inert: ")


def test_json(model):
    report = json.loads(run(model, "--json").stdout)
    assert report == inert.audit(model).to_json()
    assert (report["ok"], report["counts"]) == (False, {"error": 2, "warning": 1, "note": 0})


def test_sarif(model):
    log = json.loads(run("model", "--sarif", "--ignore", "script", cwd=model.parent).stdout)
    assert log["version"] == "2.1.0"
    (only,) = log["runs"]
    include, _, script = only["results"]
    assert only["tool"]["driver"]["rules"][include["ruleIndex"]]["id"] == "template-include"
    assert include["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "model/a%20b.jinja"},
        "region": {"startLine": 2},
    }
    assert r"\[x\](y)" in include["message"]["text"]
    assert script["suppressions"] == [{"kind": "external"}]


def test_the_manual_lists_every_rule_at_its_level():
    manual = (Path(__file__).parents[2] / "docs" / "security.md").read_text("utf-8")
    listed = re.findall(r"^\| `([a-z-]+)` \| (error|warning|note) \|", manual, re.MULTILINE)
    assert dict(listed) == {name: rule.level for name, rule in RULES.items()}
