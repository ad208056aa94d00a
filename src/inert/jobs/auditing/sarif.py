"""An audit's report as a SARIF 2.1.0 log, for code-scanning tools."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from inert.jobs.auditing.report import CAVEAT, AuditReport, Finding
from inert.jobs.auditing.rules import RULES


def to_sarif(report: AuditReport, version: str) -> dict[str, Any]:
    rules = [
        {
            "id": name,
            "shortDescription": {"text": rule.summary},
            "help": {"text": rule.advice},
            "defaultConfiguration": {"level": rule.level},
        }
        for name, rule in RULES.items()
    ]
    base = _base(report.source)
    suppressed = {"suppressions": [{"kind": "external"}]}
    run = {
        "tool": {"driver": {"name": "inert", "version": version, "rules": rules}},
        "results": [_result(finding, base) for finding in report.findings]
        + [_result(finding, base) | suppressed for finding in report.ignored],
        "properties": {
            "source": report.source,
            "checked": report.checked,
            "unchecked": report.unchecked,
            "caveat": CAVEAT,
        },
    }
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return {"$schema": schema, "version": "2.1.0", "runs": [run]}


def _base(source: str) -> Path:
    """Viewers resolve paths from the project's root, so lead there from the working folder."""
    path = Path(os.path.abspath(source))
    folder = path.parent if path.is_file() else path
    inside = folder.is_dir() and folder.is_relative_to(Path.cwd())
    return folder.relative_to(Path.cwd()) if inside else Path()


def _result(finding: Finding, base: Path) -> dict[str, Any]:
    uri = quote((base / finding.file).as_posix(), errors="surrogatepass")
    location: dict[str, Any] = {"artifactLocation": {"uri": uri}}
    if finding.line:
        location["region"] = {"startLine": finding.line}
    place = f" at {finding.place}" if finding.place else ""
    text = f"{RULES[finding.rule].summary}{place}: {finding.evidence}. {finding.advice}"
    return {
        "ruleId": finding.rule,
        "ruleIndex": list(RULES).index(finding.rule),
        "level": finding.level,
        "message": {"text": text.translate(_PLAIN)},
        "locations": [{"physicalLocation": location}],
    }


# In a SARIF message, square brackets make links and braces make placeholders.
_PLAIN = str.maketrans({"[": r"\[", "]": r"\]", "\\": r"\\", "{": "{{", "}": "}}"})
