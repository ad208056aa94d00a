"""moto's S3 server on loopback, with a hook that can disturb or refuse each request."""

import threading
import uuid

import boto3
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server

FULL = "<Error><Code>QuotaExceeded</Code><Message>The store is full</Message></Error>"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "dummy-key",
    "AWS_SECRET_ACCESS_KEY": "dummy-secret",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class Handler(WSGIRequestHandler):
    disable_nagle_algorithm = True

    def log(self, *_):
        pass


class S3Server:
    """`hook(method, carry_out)` gives the answer: that of `carry_out()`, or a `refusal()`."""

    hook = None

    def __init__(self):
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._server = make_server("127.0.0.1", 0, self._answer, True, request_handler=Handler)
        self.lock = threading.Lock()  # held while a request is carried out
        self.url = f"http://127.0.0.1:{self._server.port}"
        self.options = {"key": "dummy-key", "secret": "dummy-secret", "endpoint_url": self.url}
        self.boto = boto3.Session("dummy-key", "dummy-secret").client("s3", endpoint_url=self.url)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._server.shutdown()

    def bucket(self):
        self.boto.create_bucket(Bucket=(name := uuid.uuid4().hex))
        return name

    def keys(self, bucket):
        return [one["Key"] for one in self.boto.list_objects_v2(Bucket=bucket).get("Contents", [])]

    def uploads(self, bucket):
        return self.boto.list_multipart_uploads(Bucket=bucket).get("Uploads", [])

    @Request.application
    def _answer(self, request):
        def carry_out():
            return Response.from_app(self._moto, request.environ, buffered=True)

        with self.lock:
            return self.hook(request.method, carry_out) if self.hook else carry_out()


def refusal():
    return Response(FULL, 403)
