"""`inert audit`."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from inert import __version__
from inert.cli.options import PATH, json_option
from inert.cli.terminal import counted, show, show_json
from inert.errors import UsageError

if TYPE_CHECKING:
    from inert.jobs.auditing.report import AuditReport
    from inert.jobs.auditing.rules import Level


@click.command("audit", short_help="Find what could run code or steer the model.")
@click.argument("source", type=PATH)
@click.option(
    "--fail-on",
    type=click.Choice(["error", "warning", "note"], case_sensitive=False),
    default="error",
    show_default=True,
    help="Exit 1 at this level; warning forbids pickles.",
)
@click.option(
    "--ignore",
    metavar="RULE[:GLOB]",
    multiple=True,
    help="Set a rule aside, in all files or in some. Repeatable.",
)
@json_option
@click.option("--sarif", is_flag=True, help="Print a SARIF 2.1.0 log.")
def command(
    source: str, fail_on: "Level", ignore: tuple[str, ...], json: bool, sarif: bool
) -> None:
    """Find what could run code or steer the model: pickles, configs and chat templates."""
    from inert.jobs.auditing.job import audit
    from inert.jobs.auditing.sarif import to_sarif

    if json and sarif:
        raise UsageError("--json and --sarif both print to stdout; give only one")
    report = audit(source, fail_on=fail_on, ignore=ignore)
    if json or sarif:
        show_json(to_sarif(report, __version__) if sarif else report.to_json())
    else:
        show(*_lines(report))
    raise SystemExit(0 if report.ok else 1)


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
    counts = [counted(report.count(level), level) for level in LEVELS]
    counts += [f"{len(report.ignored)} ignored"] if report.ignored else []
    yield f"{report.source}: {'PASSED' if report.ok else 'FAILED'}, {', '.join(counts)}"
