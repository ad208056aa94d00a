"""HTTP GET requests. Credentials go only to the origin that they were given for."""

import errno
import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from http.client import responses
from urllib.parse import unquote, urljoin
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import BaseHTTPResponse, exceptions
from urllib3.util import Url, parse_url

from inert.errors import UsageError
from inert.storage.remote.faults import PassingFault
from inert.storage.remote.redaction import scrub
from inert.storage.remote.source import RemoteSource

TIMEOUT = 30.0  # seconds of silence
_MAX_REDIRECTS = 10
_DRAIN_BYTES = 16 << 10  # an unwanted body this small is cheaper to read than a new connection
_PASSING = {408, 425, 429, 500, 502, 503, 504}
_REDIRECTS = {301, 302, 303, 307, 308}


class Client:
    """Holds no connection itself, so it can be pickled, forked and shared between threads."""

    def __init__(self, url: str, headers: Mapping[str, str], timeout: float, login: str) -> None:
        """Send `headers` to the origin of `url`. `login` says how to cure a refusal."""
        self._home = url
        self._headers = {key.lower(): value for key, value in headers.items()}
        self._timeout = timeout
        self._login = login

    @contextmanager
    def get(
        self, url: str, name: str, span: range | None = None
    ) -> Iterator[tuple[BaseHTTPResponse, str]]:
        """Make one attempt, and give the answer with its URL after redirects.

        Any failure, even while the body is read, is a `PassingFault` or an error about `name`.
        """
        for _ in range(_MAX_REDIRECTS + 1):
            with self._exchange(url, name, span) as response:
                if response.status not in _REDIRECTS or "Location" not in response.headers:
                    self._require_success(response, name)
                    yield response, url
                    return
                try:
                    target = urljoin(url, response.headers["Location"])
                except ValueError:
                    raise OSError(errno.EPROTO, "the server redirects to no URL", name) from None
                if parse_url(target).scheme not in ("https", parse_url(url).scheme):
                    cause = "the server redirects to a less safe kind of URL, which is not followed"
                    raise OSError(errno.EPROTO, cause, name)
                url = target
        raise OSError(errno.ELOOP, "the server redirects without end; check the URL", name)

    @contextmanager
    def _exchange(self, url: str, name: str, span: range | None) -> Iterator[BaseHTTPResponse]:
        try:
            response = self._send(parse_url(url), name, span)
            try:
                yield response
                left = response.length_remaining
                if left and left <= _DRAIN_BYTES:
                    response.drain_conn()
            finally:
                response.close()  # a body that was read to its end has given its connection back
                response.release_conn()
        except exceptions.LocationValueError:
            raise UsageError(f"{name}: the URL, or one that it leads to, is not valid") from None
        except exceptions.HTTPError as error:
            cause = scrub(str(error), {"headers": self._headers})
            if error.args and isinstance(error.args[0], ssl.SSLCertVerificationError):
                cure = "to trust a private authority, set SSL_CERT_FILE"
                raise ConnectionError(errno.EPROTO, f"{cause}; {cure}", name) from None
            raise PassingFault(f"the request failed ({cause})") from None

    def _send(self, url: Url, name: str, span: range | None) -> BaseHTTPResponse:
        headers = {"user-agent": "inert"}
        if _origin(url) == _origin(parse_url(self._home)):
            headers |= self._headers
        headers["accept-encoding"] = "identity"
        if span is not None:
            headers["range"] = f"bytes={span.start}-{span.stop - 1}"
        if not all(f"{k}{v}".isascii() and f"{k}{v}".isprintable() for k, v in headers.items()):
            # The library's own complaint would quote the value.
            raise UsageError(f"{name}: a token or header is not one line of ASCII text; correct it")
        return _pool(os.getpid(), _proxy(url.scheme, url.netloc)).urlopen(
            "GET",
            url._replace(auth=None, fragment=None).url,
            headers=headers,
            redirect=False,
            retries=False,
            timeout=self._timeout,
            preload_content=False,
            decode_content=False,
        )

    def _require_success(self, response: BaseHTTPResponse, name: str) -> None:
        status = response.status
        answer = f"the server answered {status} {responses.get(status, '')}".rstrip()
        if status in _PASSING:
            pause = response.headers.get("Retry-After", "")
            raise PassingFault(answer, float(pause) if pause.isdecimal() else 0)
        if status in (401, 403):
            raise PermissionError(errno.EACCES, f"{answer}; {self._login}", name)
        if status in (404, 410):
            raise FileNotFoundError(errno.ENOENT, f"{answer}; check the URL", name)
        if status not in (200, 206, 416):
            raise OSError(errno.EIO, f"{answer}; check the URL", name)
        if response.headers.get("Content-Encoding", "identity").lower() != "identity":
            cause = "the server compresses the file, though asked not to; download it first"
            raise OSError(errno.EPROTO, cause, name)


def basic_login(user_and_password: str, header: str = "authorization") -> dict[str, str]:
    value = urllib3.make_headers(basic_auth=user_and_password)["authorization"]
    return {header: value}


def _origin(url: Url) -> tuple[object, ...]:
    return url.scheme, url.host, url.port or (443 if url.scheme == "https" else 80)


@cache  # reading the environment costs as much as a small request
def _proxy(scheme: str, host: str) -> str | None:
    proxy = getproxies().get(scheme)
    return None if proxy is None or proxy_bypass(host) else proxy


@cache
def _pool(pid: int, proxy: str | None) -> urllib3.PoolManager:
    """Keep connections for each process, since a fork must not share its parent's sockets."""
    size, context = RemoteSource.workers, ssl.create_default_context()  # slow, so made once
    if proxy is None:
        return urllib3.PoolManager(maxsize=size, ssl_context=context)
    url = parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = basic_login(unquote(url.auth), "proxy-authorization") if url.auth else None
    address = url._replace(auth=None).url
    return urllib3.ProxyManager(address, proxy_headers=login, maxsize=size, ssl_context=context)
