"""`inert verify`."""

from typing import TYPE_CHECKING, Any

import click

from inert.cli.options import PATH, json_option
from inert.cli.terminal import counted, progress_bar, show, show_json
from inert.errors import quote

if TYPE_CHECKING:
    from inert.jobs.integrity.report import Report


@click.command("verify", short_help="Check that a model's files are intact.")
@click.argument("path", type=PATH)
@click.option("--structure-only", is_flag=True, help="Check headers and indexes, not contents.")
@click.option("--against", metavar="hf://ORG/REPO", help="Also compare with the Hub's hashes.")
@click.option("--key", type=PATH, metavar="PUB.pem", help="Also require a signature by this key.")
@click.option(
    "--signature",
    type=PATH,
    metavar="FILE",
    help="The signature, if not FOLDER/model.sig or FILE.sig.",
)
@json_option
def command(path: str, json: bool, **options: Any) -> None:
    """Check that a model's files are intact. Exit 1 if not, and 2 if there is no way to tell."""
    from inert.jobs.integrity.verification import verify

    with progress_bar("Verifying") as progress:
        report = verify(path, progress=progress, **options)
    if json:
        show_json({"ok": report.ok, **vars(report)})
    else:
        show(*_lines(report))
    raise SystemExit(0 if report.ok else 1)


def _lines(report: "Report") -> list[str]:
    lines = []
    for problem in report.problems:
        tensor = "" if problem.tensor is None else f", tensor {quote(problem.tensor)}"
        lines.append(f"{problem.kind}: {problem.file}{tensor}: {problem.detail}")
    for check, files in report.checked.items():
        lines.append(f"checked: {check}, {counted(len(files), 'file')}")
    lines += (f"note: {note}" for note in report.notes)
    verdict = "OK" if report.ok else f"FAILED, {counted(len(report.problems), 'problem')}"
    return [*lines, f"{report.source}: {verdict}"]
