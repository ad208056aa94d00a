"""Loading from a server that is far away and limits each connection, as a real one is and does.

Run as a script, this is that server: it serves one file on the loopback, and prints its port.
"""

import re
import shutil
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import safetensors.numpy

import inert
from benchmarks.harness import Row, forked, hub_model, race

LATENCY = 0.020
BYTES_A_SECOND = 50e6
STEP_BYTES = 1 << 20


class SlowHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        time.sleep(LATENCY)
        path = Path(sys.argv[1])
        size = path.stat().st_size
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        start, stop = (int(wanted[1]), min(int(wanted[2]) + 1, size)) if wanted else (0, size)
        self.send_response(206 if wanted else 200)
        if wanted:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        self.send_header("Content-Length", str(stop - start))
        self.send_header("ETag", f'"{path.stat().st_mtime_ns}"')
        self.end_headers()
        began = time.perf_counter()
        with open(path, "rb") as file:
            for at in range(start, stop, STEP_BYTES):
                count = min(STEP_BYTES, stop - at)
                due = began + (at + count - start) / BYTES_A_SECOND
                time.sleep(max(0, due - time.perf_counter()))
                self.connection.sendfile(file, at, count)

    def log_message(self, *args: object) -> None:
        pass


class SlowServer(ThreadingHTTPServer):
    request_queue_size = 128


def run(scratch: Path) -> Iterator[Row]:
    path = hub_model("openai-community/gpt2") / "model.safetensors"
    copy = scratch / "downloaded.safetensors"

    def download_then_load() -> object:
        with urllib.request.urlopen(url) as response, open(copy, "wb") as file:
            shutil.copyfileobj(response, file, STEP_BYTES)
        return safetensors.numpy.load_file(copy)

    command = [sys.executable, "-m", "benchmarks.remote", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1]) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/model.safetensors"
            got, want = inert.load(url), safetensors.numpy.load_file(path)
            assert got.keys() == want.keys()
            assert all(np.array_equal(got[name], want[name]) for name in want)
            del got, want
            timers = {
                "inert": forked(lambda: inert.load(url)),
                "download, then the reference": forked(download_then_load),
            }
            note = "loopback server: 20 ms a request, 50 MB/s a connection"
            row = race("load over HTTP, GPT-2, 548 MB", timers, target=6, rounds=3, note=note)
        finally:
            server.terminate()
            copy.unlink(missing_ok=True)
    yield row


if __name__ == "__main__":
    with SlowServer(("127.0.0.1", 0), SlowHandler) as slow:
        print(slow.server_port, flush=True)
        slow.serve_forever()
