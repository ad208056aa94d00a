"""Credentials reach their own host, and no other host, name or message."""

import base64
import ssl
import traceback
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from remote.models import assert_same, encoded, weights
from remote.server import Answer, Server

import inert
from inert.storage.remote import client

SECRET = "s3cr3t-value"
BASIC = f"Basic {base64.b64encode(f'me:{SECRET}'.encode()).decode()}"


def with_login(url):
    return url.replace("://", f"://me:{SECRET}@")


def report_of(url, **options):
    with pytest.raises((OSError, inert.SafetensorError)) as caught:
        inert.load(url, storage_options=options)
    return "".join(traceback.format_exception(caught.value))


def test_a_login_in_the_url_is_used_but_not_shown(server):
    url = server.put("m.safetensors", encoded())
    checkpoint = inert.open(f"{with_login(url)}?sig={SECRET}")
    assert server.requests[0].headers["authorization"] == BASIC
    assert server.requests[0].query == f"sig={SECRET}"
    assert checkpoint.name == checkpoint.info("layer.0").file == url
    assert SECRET not in repr(checkpoint)


@pytest.mark.parametrize(("entry", "sent"), [("machine 127.0.0.1", BASIC), ("default", None)])
def test_netrc(server, tmp_path, monkeypatch, entry, sent):
    (tmp_path / ".netrc").write_text(f"{entry} login me password {SECRET}\n")
    (tmp_path / ".netrc").chmod(0o600)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    inert.open(server.put("m.safetensors", encoded()))
    assert server.requests[0].headers.get("authorization") == sent


def test_nothing_follows_a_redirect_to_another_origin(server, other):
    target = other.put("blob", encoded())
    server.hook = lambda *_: Answer(307, {"Location": target})
    options = {"headers": {"X-Api-Key": SECRET}}
    loaded = inert.load(with_login(f"{server.url}/m.safetensors"), storage_options=options)
    assert_same(loaded, weights())
    assert server.requests[0].headers["x-api-key"] == SECRET
    for request in other.requests:
        assert not {"authorization", "x-api-key"} & set(request.headers)


@pytest.mark.parametrize("status", [200, 302, 400, 401, 404, 500])
@pytest.mark.parametrize("path", ["m.safetensors", "m.safetensors.index.json", "folder/"])
def test_no_error_shows_a_credential(server, status, path):
    location = f"http://127.0.0.1:bad/?sig={SECRET}"
    server.hook = lambda *_: Answer(status, {"Location": location}, b"no")
    url = with_login(f"{server.url}/{path}?sig={SECRET}")
    report = report_of(url, headers={"X-Api-Key": SECRET})
    assert f"{server.url}/{path}" in report
    assert SECRET not in report


def test_malformed_credentials_are_not_shown(server):
    url = server.put("m.safetensors", encoded())
    assert SECRET not in report_of(url, headers={"Authorization": f"Bearer {SECRET}\n"})
    assert SECRET not in report_of(url.replace("://", f"://me:{SECRET}/x@"))
    assert SECRET not in report_of(with_login(url).replace("http", "nosuchscheme"))
    assert not server.requests


def test_the_proxy_in_the_environment_is_used(server, other, monkeypatch):
    other.put("m.safetensors", encoded())
    monkeypatch.setenv("http_proxy", with_login(other.url))
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setattr(client, "_proxy", client._proxy.__wrapped__)
    assert_same(inert.load(f"{server.url}/m.safetensors"), weights())
    assert other.requests[0].headers["proxy-authorization"] == BASIC
    assert not server.requests


def test_an_untrusted_certificate_is_refused_before_anything_is_sent(tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=127.0.0.1")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(1))
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (tmp_path / "pem").write_bytes(pem + builder.sign(key, SHA256()).public_bytes(Encoding.PEM))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pem")
    with Server() as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.start()
        url = server.put("m.safetensors", encoded()).replace("http:", "https:")
        report = report_of(with_login(url))
        server.shutdown()
    assert "SSL_CERT_FILE" in report
    assert not server.requests
