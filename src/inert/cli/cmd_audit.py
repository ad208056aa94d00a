"""`inert audit`."""

from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from inert import __version__
from inert.cli.terminal import Json, show, show_json
from inert.errors import UsageError

if TYPE_CHECKING:
    from inert.jobs.auditing.report import AuditReport


class FailOn(StrEnum):
    error = "error"
    warning = "warning"
    note = "note"


def command(
    source: Annotated[str, typer.Argument(help="A file, model folder or URL.")],
    fail_on: Annotated[
        FailOn,
        typer.Option(case_sensitive=False, help="Exit 1 at this level; warning forbids pickles."),
    ] = FailOn.error,
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="RULE[:GLOB]", help="Set a rule aside, in all files or in some."),
    ] = None,
    json: Json = False,
    sarif: Annotated[bool, typer.Option("--sarif", help="Print a SARIF 2.1.0 log.")] = False,
) -> None:
    """Find what could run code or steer the model: pickles, configs and chat templates."""
    from inert.jobs.auditing.job import audit
    from inert.jobs.auditing.sarif import to_sarif

    if json and sarif:
        raise UsageError("--json and --sarif both print to stdout; give only one")
    report = audit(source, fail_on=fail_on.value, ignore=ignore or ())
    if json or sarif:
        show_json(to_sarif(report, __version__) if sarif else report.to_json())
    else:
        show(*_lines(report))
    raise typer.Exit(0 if report.ok else 1)


def _lines(report: "AuditReport") -> Iterator[str]:
    from inert.jobs.auditing.report import CAVEAT
    from inert.jobs.auditing.rules import LEVELS, RULES

    for finding in report.findings:
        place = f", {finding.place}" if finding.place else ""
        yield f"{finding.level}: {finding.file}{place} [{finding.rule}]"
        yield f"  {RULES[finding.rule].summary}: {finding.evidence}"
        yield f"  {finding.advice}"
        yield ""
    for title, files in (("checked", report.checked), ("not looked into", report.unchecked)):
        if kinds := Counter(files.values()).most_common():
            yield f"{title}: {', '.join(f'{kind} ({count})' for kind, count in kinds)}"
    yield CAVEAT
    counts = [f"{n} {level}{'s' * (n != 1)}" for level in LEVELS for n in [report.count(level)]]
    counts += [f"{len(report.ignored)} ignored"] if report.ignored else []
    yield f"{report.source}: {'PASSED' if report.ok else 'FAILED'}, {', '.join(counts)}"
