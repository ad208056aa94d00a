"""Every way of writing, killed or interrupted at each system call, and on a full disk."""

import pytest
from support import linux_only, run_python

# This runs in a process of its own, since forking one that has imported frameworks is unsafe.
DRIVER = """
import itertools, os, resource, shutil, signal, sys, types
import numpy as np
import inert
from inert.jobs.metadata import edit_metadata
from inert.storage.local import journal
from inert.storage.system import descriptors

root, way, old_limit, new_limit, fault = sys.argv[1:]
folder = os.path.join(root, "model")
file = os.path.join(folder, "model.safetensors")
descriptors.sync_file = lambda fd: os.fstat(fd)  # a kill loses no cached page
def version(number): return {name: np.full(300_000, number) for name in "abc"}
def limit(text): return int(text) * 2_400_000

def write():
    if way == "save": inert.save(version(2), folder, {"v": "2"}, limit(new_limit))
    if way == "save_file": inert.numpy.save_file(version(2), file, {"v": "2"})
    if way == "meta": edit_metadata(folder, {"v": "2"})
    if way == "Writer":
        with inert.Writer(folder, {"v": "2"}, limit(new_limit)) as writer:
            for name, array in version(2).items(): writer.add(name, array)

def stop_at(step):
    if fault == "full":
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        return resource.setrlimit(resource.RLIMIT_FSIZE, (step * 700_000,) * 2)
    calls = itertools.count()
    def watch(frame, event, function):
        if event == "c_return" and function.__module__ == "posix" and function.__name__ in (
            "open", "writev", "link", "replace", "unlink", "fstat", "mkdir"
        ) and next(calls) == step:
            os.kill(os.getpid(), signal.SIGKILL if fault == "kill" else signal.SIGINT)
    sys.setprofile(watch)

def outside_reader():
    '''The versions that a reader which globs for shards, and knows no journal, would see.'''
    names = [name for name in os.listdir(folder) if name.endswith(".safetensors")]
    return {inert.open(os.path.join(folder, name)).metadata["v"] for name in names}

seen = set()
for step in itertools.count():
    shutil.rmtree(folder, ignore_errors=True)
    inert.save(version(1), folder, {"v": "1"}, limit(old_limit))
    open(os.path.join(folder, "config.json"), "w").close()
    if not (pid := os.fork()):
        try:
            stop_at(step)
            write()
            os._exit(0)
        except (OSError, KeyboardInterrupt):
            os._exit(1)
        finally:
            os._exit(2)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status != 2, step
    assert len(outside_reader()) <= 1, step
    try:
        inert.open(folder)
    except inert.SafetensorError as error:
        assert fault == "kill" and "inert recover" in str(error), (step, error)
    if fault == "kill":
        journal.recover(folder)
    checkpoint = inert.open(folder)
    number = int(checkpoint.metadata["v"])
    values = {name: set(array[::999]) for name, array in checkpoint.items()}
    assert values == dict.fromkeys("abc", {1 if way == "meta" else number}), step
    expected = {os.path.basename(name) for name in (checkpoint.name, *checkpoint.shards())}
    litter = set(os.listdir(folder)) ^ {"config.json", *expected}
    # Replacing one file takes two calls, link and rename, and a kill can fall between them.
    assert len(litter) <= (fault == "kill" and way != "save" and way != "Writer"), (step, litter)
    seen.add(number)
    if not status:
        break
print(sorted(seen))
"""
WAYS = [("save_file", 3, 3), ("meta", 3, 3), ("meta", 1, 1), ("Writer", 1, 2), ("Writer", 3, 3)]
WAYS += [("save", old, new) for old, new in [(3, 1), (1, 3), (1, 1), (1, 2)]]


@linux_only
@pytest.mark.parametrize("fault", ["kill", "interrupt", "full"])
@pytest.mark.parametrize(("way", "old", "new"), WAYS)
def test_one_whole_version_survives(tmp_path, way, old, new, fault):
    """`old` and `new` count the tensors, of three, that fit in a shard."""
    assert run_python(DRIVER, tmp_path, way, old, new, fault) == "[1, 2]\n"
