"""A loopback web server with the faults of real ones, which can also play the Hub."""

import hashlib
import json
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer
from urllib.parse import parse_qs, unquote, urlsplit


@dataclass
class Answer:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    cut: bool = False  # hang up halfway through the body
    sized: bool = True  # send Content-Length


@dataclass
class Request:
    path: str
    query: str
    headers: dict[str, str]
    sent: int = 0


class Server(ThreadingHTTPServer):
    """Serves `files`. `hook(request, answer)` may change an answer or return another."""

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files: dict[str, bytes] = {}
        self.requests: list[Request] = []
        self.ranges = True
        self.version_header: str | None = "ETag"
        self.hook: Callable[[Request, Answer], Answer | None] = lambda request, answer: None

    def server_bind(self) -> None:
        """Skip looking up this host's name, which can take half a minute on a Mac."""
        TCPServer.server_bind(self)
        self.server_port = self.server_address[1]

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def put(self, name: str, data: bytes) -> str:
        self.files[f"/{name}"] = data
        return f"{self.url}/{name}"

    def put_folder(self, name: str, folder: Path) -> str:
        for path, data in contents(folder).items():
            self.put(f"{name}/{path}", data)
        return f"{self.url}/{name}"

    def answer(self, request: Request) -> Answer:
        if (data := self.files.get(request.path)) is None:
            return Answer(404)
        headers = {self.version_header: f'"{hash(data)}"'} if self.version_header else {}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", ""))
        if not (wanted and self.ranges):
            return Answer(200, headers, data)
        start, stop = int(wanted[1]), min(int(wanted[2]) + 1, len(data))
        if start >= len(data):
            return Answer(416, {"Content-Range": f"bytes */{len(data)}"})
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
        return Answer(206, headers, data[start:stop])

    @property
    def sent(self) -> int:
        return sum(request.sent for request in self.requests)


class Hub(Server):
    """Holds the repository org/repo, and lists it two files to a page."""

    def __init__(self) -> None:
        super().__init__()
        self.commits: dict[str, dict[str, bytes]] = {}
        self.refs: dict[str, str] = {}

    def commit(self, files: dict[str, bytes], ref: str = "main") -> str:
        sha = self.refs[ref] = f"{len(self.commits) + 1:040x}"
        self.commits[sha] = files
        for name, data in files.items():
            self.put(f"org/repo/resolve/{sha}/{name}", data)
        return sha

    def answer(self, request: Request) -> Answer:
        call = re.fullmatch(r"/api/models/org/repo/(revision|tree)/(.+)", request.path)
        if call is None:
            return super().answer(request)
        if (sha := self.refs.get(call[2], call[2])) not in self.commits:
            return Answer(404)
        if call[1] == "revision":
            return Answer(200, body=json.dumps({"sha": sha}).encode())
        at = int(parse_qs(request.query).get("cursor", ["0"])[0])
        files = sorted(self.commits[sha].items())
        link = f'<{self.url}{request.path}?cursor={at + 2}>; rel="next"'
        page = [hub_entry(*file) for file in files[at : at + 2]]
        return Answer(200, {"Link": link} if files[at + 2 :] else {}, json.dumps(page).encode())


def hub_entry(path: str, data: bytes) -> dict[str, object]:
    entry = {"type": "file", "path": path, "size": len(data)}
    if path.endswith(".safetensors"):
        return entry | {"oid": "0" * 40, "lfs": {"oid": hashlib.sha256(data).hexdigest()}}
    return entry | {"oid": hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()}


def contents(folder: Path) -> dict[str, bytes]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        headers = {key.lower(): value for key, value in self.headers.items()}
        request = Request(unquote(url.path), url.query, headers)
        self.server.requests.append(request)
        answer = self.server.answer(request)
        answer = self.server.hook(request, answer) or answer
        self.send_response(answer.status)
        if answer.sized:
            self.send_header("Content-Length", str(len(answer.body)))
        for header in answer.headers.items():
            self.send_header(*header)
        self.end_headers()
        body = answer.body[: len(answer.body) // 2] if answer.cut else answer.body
        request.sent = len(body)
        self.close_connection = answer.cut or not answer.sized
        self.wfile.write(body)

    def handle(self) -> None:
        with suppress(ConnectionError):  # a client may hang up on a body that it does not want
            super().handle()

    def log_message(self, *args: object) -> None:
        pass
