"""The result of an audit, and the `ignore` patterns that filter it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from typing import Any

from inert.errors import UsageError, quote
from inert.jobs.auditing.rules import LEVELS, RULES, Hit, Level

CAVEAT = "No audit can tell whether weights were trained honestly."


@dataclass(frozen=True)
class Finding:
    rule: str
    level: Level
    file: str  # relative to the audited folder
    place: str  # inside the file: a key, an archive's member, a byte or a line
    line: int | None  # of the file itself, where that is known
    evidence: str
    advice: str

    @classmethod
    def of(cls, file: str, hit: Hit) -> "Finding":
        rule = RULES[hit.rule]
        return cls(hit.rule, rule.level, file, hit.place, hit.line, hit.evidence, rule.advice)


@dataclass(frozen=True)
class AuditReport:
    source: str
    findings: list[Finding]  # the worst first
    ignored: list[Finding]
    checked: dict[str, str]  # file -> what it was checked as
    unchecked: dict[str, str]  # file -> why only its kind was looked at
    fail_on: Level = "error"

    @property
    def ok(self) -> bool:
        """Tell whether no finding is as bad as `fail_on`."""
        return not any(self.count(level) for level in LEVELS[: LEVELS.index(self.fail_on) + 1])

    def count(self, level: Level) -> int:
        return sum(finding.level == level for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        counts = {level: self.count(level) for level in LEVELS}
        return {"ok": self.ok, "counts": counts, **asdict(self), "caveat": CAVEAT}


class Ignored:
    """The findings that `RULE` or `RULE:GLOB` patterns match."""

    def __init__(self, patterns: str | Iterable[str]) -> None:
        self._patterns = []
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            rule, colon, glob = pattern.partition(":")
            if rule.lower() not in RULES:
                raise UsageError(
                    f"cannot ignore the unknown rule {quote(rule)}; give one of {', '.join(RULES)}"
                )
            self._patterns.append((rule.lower(), glob.removeprefix("./") if colon else "*"))

    def __contains__(self, finding: Finding) -> bool:
        return any(
            finding.rule == rule and (finding.file == glob or fnmatchcase(finding.file, glob))
            for rule, glob in self._patterns
        )
