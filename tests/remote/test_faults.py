"""Saves to S3 over a checkpoint that are killed, interrupted or refused. FAULT_TRIALS runs more."""

import itertools
import os
import random
import re
import shlex
import signal
import warnings

import pytest
from aiobotocore.session import AioSession
from click.testing import CliRunner
from remote.models import assert_same, weights
from remote.s3_server import refusal
from support import linux_only

import inert
from inert.cli.app import app
from inert.errors import FormatError

TRIALS = int(os.environ.get("FAULT_TRIALS", 4))
OLD, NEW = weights(0, 2, 1), weights(1, 2, 1)
SESSION = AioSession()  # keeps S3's description, which each fork would otherwise parse again


class Save:
    """A bucket with the old checkpoint in it."""

    def __init__(self, s3, sharded):
        self.s3, self.bucket, self.limit = s3, s3.bucket(), 1024 if sharded else None
        self.url = f"s3://{self.bucket}/m{'' if sharded else '.safetensors'}"
        self.run(OLD)
        self.keys = s3.keys(self.bucket)

    def run(self, tensors, hook=None):
        self.s3.hook = hook
        try:
            inert.save(tensors, self.url, None, self.limit, storage_options={"session": SESSION})
        finally:
            with self.s3.lock:
                self.s3.hook = None

    def count(self):
        """Count the requests of a save."""
        methods = []
        self.run(OLD, lambda method, carry_out: methods.append(method) or carry_out())
        return len(methods)

    def signalled(self, number, at):
        """Save in a fork, and signal it before (even `at`) or after (odd) a request has effect."""
        points = itertools.count()

        def hook(_, carry_out):
            if next(points) == at:
                os.kill(child, number)
            answer = carry_out()
            if next(points) == at:
                os.kill(child, number)
            return answer

        with self.s3.lock, warnings.catch_warnings(action="ignore"):
            if not (child := os.fork()):
                try:
                    signal.signal(signal.SIGINT, signal.default_int_handler)
                    self.s3.lock.release()
                    self.run(NEW)
                except KeyboardInterrupt:
                    os._exit(130)
                finally:
                    os._exit(1)
            self.s3.hook = hook
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with self.s3.lock:
            self.s3.hook = None
        assert status == (130 if number == signal.SIGINT else -number)

    def version(self):
        tensors = inert.load(self.url)
        new = tensors["layer.0"].tobytes() == NEW["layer.0"].tobytes()
        assert_same(tensors, NEW if new else OLD)
        return "new" if new else "old"

    def outcome(self):
        """Load one whole version, after doing what an error says."""
        try:
            return self.version()
        except FormatError as error:
            self.command(*shlex.split(re.search("`inert (.*)`", str(error))[1]))
            assert self.version() == "new"
            return "recovered"

    def command(self, *arguments):
        done = CliRunner().invoke(app, arguments)
        assert done.exit_code == 0, done.output

    def is_tidy(self):
        return (self.s3.keys(self.bucket), self.s3.uploads(self.bucket)) == (self.keys, [])


def points(count, seed):
    """Pick one point at random from each of `TRIALS` equal parts of a save."""
    rng = random.Random(seed)
    return [int((part + rng.random()) * count / TRIALS) for part in range(TRIALS)]


@pytest.fixture(params=["file", "shards"])
def save(request, s3):
    return Save(s3, request.param == "shards")


@linux_only
def test_a_kill_leaves_one_version_and_recover_tidies_up(save):
    for at in points(2 * save.count(), 0):
        save.signalled(signal.SIGKILL, at)
        outcome = save.outcome()
        if outcome != "recovered":
            save.command("recover", save.url)
            assert save.version() == outcome
        assert save.is_tidy(), at
        if outcome != "old":
            save.run(OLD)


@linux_only
def test_ctrl_c_leaves_one_version_and_nothing_else(save):
    for at in points(2 * save.count(), 1):
        save.signalled(signal.SIGINT, at)
        assert save.is_tidy(), at
        if save.version() != "old":
            save.run(OLD)


def test_a_store_that_fills_up(save):
    count = save.count()
    for at in points(count, 2)[:: max(1, TRIALS // count)]:
        requests = itertools.count()

        def hook(method, carry_out, requests=requests, at=at):
            full = next(requests) >= at and method in ("PUT", "POST")
            return refusal() if full else carry_out()

        try:
            save.run(NEW, hook)
            message = ""
        except OSError as error:
            assert "is full" in (message := str(error))
        outcome = save.outcome()
        assert ("inert recover" in message) == (outcome == "recovered"), at
        assert save.is_tidy(), at
        if outcome != "old":
            save.run(OLD)
