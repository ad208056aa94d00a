"""`inert verify`."""

from typing import TYPE_CHECKING, Annotated

import typer

from inert.cli.terminal import SOURCE_HELP, Json, progress_bar, show, show_json
from inert.errors import quote

if TYPE_CHECKING:
    from inert.jobs.integrity.report import Report


def command(
    path: Annotated[str, typer.Argument(help=SOURCE_HELP)],
    structure_only: Annotated[
        bool, typer.Option("--structure-only", help="Check headers and indexes, not contents.")
    ] = False,
    against: Annotated[
        str | None,
        typer.Option(metavar="hf://ORG/REPO", help="Also compare with the Hub's hashes."),
    ] = None,
    key: Annotated[
        str | None, typer.Option(metavar="PUB.pem", help="Also require a signature by this key.")
    ] = None,
    signature: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The signature, if not FOLDER/model.sig or FILE.sig."),
    ] = None,
    json: Json = False,
) -> None:
    """Check that a model's files are intact. Exit 1 if not, and 2 if there is no way to tell."""
    from inert.jobs.integrity.verification import verify

    with progress_bar("Verifying") as progress:
        report = verify(
            path,
            structure_only=structure_only,
            against=against,
            key=key,
            signature=signature,
            progress=progress,
        )
    if json:
        show_json({"ok": report.ok, **vars(report)})
    else:
        show(*_lines(report))
    raise typer.Exit(0 if report.ok else 1)


def _lines(report: "Report") -> list[str]:
    lines = []
    for problem in report.problems:
        tensor = "" if problem.tensor is None else f", tensor {quote(problem.tensor)}"
        lines.append(f"{problem.kind}: {problem.file}{tensor}: {problem.detail}")
    for check, files in report.checked.items():
        lines.append(f"checked: {check}, {_count(len(files), 'file')}")
    lines += (f"note: {note}" for note in report.notes)
    verdict = "OK" if report.ok else f"FAILED, {_count(len(report.problems), 'problem')}"
    return [*lines, f"{report.source}: {verdict}"]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
