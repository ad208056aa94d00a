"""What `verify` found, and what it looked at."""

from dataclasses import dataclass, field
from typing import Literal

Kind = Literal["changed", "missing", "unlisted", "unchecked", "invalid", "outside", "signature"]


@dataclass(frozen=True)
class Problem:
    kind: Kind
    file: str
    detail: str
    tensor: str | None = None


@dataclass
class Report:
    """True when nothing is wrong."""

    source: str
    problems: list[Problem] = field(default_factory=list)
    checked: dict[str, list[str]] = field(default_factory=dict)  # a check -> the files it covered
    notes: list[str] = field(default_factory=list)  # what was not checked

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def add(self, kind: Kind, file: str, detail: str, tensor: str | None = None) -> None:
        self.problems.append(Problem(kind, file, detail, tensor))
