"""`inert sign`."""

import os

import click

from inert.cli.options import PATH, json_option
from inert.cli.terminal import show, show_json


@click.command("sign", short_help="Sign a model with a local key.")
@click.argument("path", type=PATH)
@click.option(
    "--key",
    type=PATH,
    metavar="KEY.pem",
    required=True,
    help="A private elliptic-curve key. Put its password, if any, in INERT_KEY_PASSWORD.",
)
@click.option(
    "--signature",
    type=PATH,
    metavar="FILE",
    help="Where to write, if not FOLDER/model.sig or FILE.sig.",
)
@json_option
def command(path: str, key: str, signature: str | None, json: bool) -> None:
    """Sign a model with a local key, in OpenSSF's model-signing format."""
    from inert.jobs.integrity.signing import sign

    password = os.environ.get("INERT_KEY_PASSWORD") or None
    written = sign(path, key, signature=signature, password=password)
    if json:
        show_json({"source": path, "signature": written})
    else:
        show(f"wrote {written}")
