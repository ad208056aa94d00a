"""The examples of docs/remote.md, run as they are printed but for the web server's address."""

import re
import shlex
from pathlib import Path

import huggingface_hub
import pytest
from click.testing import CliRunner
from remote.models import assert_same, encoded, weights

import inert
from inert.cli.app import app

PAGE = (Path(__file__).parents[2] / "docs" / "remote.md").read_text("utf-8")
HUB, COPY, COMMANDS = re.findall(r"^```\w+\n(.*?)^```", PAGE, re.M | re.S)


def test_rows_from_the_hub():
    try:
        huggingface_hub.model_info("openai-community/gpt2")
    except Exception as error:
        pytest.skip(f"the Hub cannot be reached: {error}")
    exec(HUB, names := {})
    assert names["rows"].shape == (512, 768)


def test_from_a_web_server_to_s3(server, s3):
    server.put("model/model.safetensors", encoded())
    s3.boto.create_bucket(Bucket="bucket")
    exec(COPY.replace("https://example.com", server.url), {})
    assert {request.headers["authorization"] for request in server.requests} == {"Bearer TOKEN"}
    assert_same(inert.load("s3://bucket/model"), weights())
    for line in COMMANDS.replace("https://example.com", server.url).splitlines():
        done = CliRunner().invoke(app, shlex.split(line)[1:])
        assert done.exit_code == 0 and "6 tensors" in done.output
