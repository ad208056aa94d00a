"""`inert.audit`: find the files of a source, audit each, and gather one report."""

import errno
import os
import posixpath
import re
from collections.abc import Iterable
from functools import partial
from typing import Any

from inert.errors import UsageError, quote
from inert.jobs.auditing.files import FileAudit, audit_file
from inert.jobs.auditing.relations import check_copies, check_index, check_numbering, check_pipeline
from inert.jobs.auditing.report import AuditReport, Finding, Ignored
from inert.jobs.auditing.rules import LEVELS, Hit, Level
from inert.jobs.downloads import BOOKKEEPING
from inert.storage import parallel
from inert.storage.folder import Folder
from inert.storage.local.folder import LocalFolder
from inert.storage.locate import Options, is_url, locate

_REMOTE_WORKERS = 8
# A config can send a loader into any subfolder, so these are audited even among the bookkeeping.
_LOADABLE = re.compile(r"\.(json|ya?ml|jinja|py|bin|pth?|ckpt|safetensors)$", re.IGNORECASE)
_CUSTOM_GENERATE = re.compile(r"(^|/)custom_generate(/generate\.py)?$", re.IGNORECASE)


def audit(
    source: Any,
    *,
    fail_on: Level = "error",
    ignore: str | Iterable[str] = (),
    storage_options: Options = None,
) -> AuditReport:
    """Look through a file, a folder or a URL for whatever could run code or steer the model.

    Nothing is run or rendered, and no tensor is read. The report is `ok` unless a finding is as
    bad as `fail_on`. `ignore` sets findings aside, each given as `RULE` or `RULE:GLOB`.
    """
    if fail_on not in LEVELS:
        raise UsageError(f"fail_on is {quote(fail_on)}; give one of {', '.join(LEVELS)}")
    ignored, place = Ignored(ignore), locate(source, storage_options)
    if isinstance(place, Folder):
        files, skipped = _audit_folder(place)
    else:
        name = place.name.partition("?")[0] if is_url(place.name) else place.name
        name = posixpath.basename(name.replace(os.sep, "/"))
        files, skipped = {name: audit_file(name, place)}, {}
    _relate(files, whole=isinstance(place, Folder))
    findings = [Finding.of(path, hit) for path, file in files.items() for hit in file.summary()]
    findings.sort(key=lambda finding: (LEVELS.index(finding.level), finding.file))
    return AuditReport(
        source=place.name,
        findings=[finding for finding in findings if finding not in ignored],
        ignored=[finding for finding in findings if finding in ignored],
        checked={path: file.kind for path, file in files.items() if file.checked},
        unchecked={path: file.kind for path, file in files.items() if not file.checked} | skipped,
        fail_on=fail_on,
    )


def _audit_folder(folder: Folder) -> tuple[dict[str, FileAudit], dict[str, str]]:
    paths, is_local = folder.files(recursive=True), isinstance(folder, LocalFolder)
    skipped = {
        prefix: "the download's own records"
        for prefix in BOOKKEEPING
        if is_local and any(path.startswith(prefix) for path in paths)
    }
    files = {
        path: FileAudit()
        for path in paths
        if not path.startswith(tuple(skipped)) or _LOADABLE.search(path)
    }
    if not files:
        raise UsageError(f"{folder.name}: the folder has no files to audit; check the path")

    def visit(path: str) -> None:
        files[path] = (
            _audit_local(folder, path) if is_local else audit_file(path, folder.file(path))
        )

    parallel.run([partial(visit, path) for path in files], 1 if is_local else _REMOTE_WORKERS)
    return files, skipped


def _audit_local(folder: Folder, path: str) -> FileAudit:
    """Audit what may be a link, a device or a pipe."""
    full = folder.path(path)
    if os.path.islink(full):
        leads = f"it leads to {quote(os.readlink(full))}"
        if folder.escapes(path):
            return FileAudit("a link, not followed").add([Hit("link-escape", leads)])
        if os.path.isdir(full):  # a loader would see the files there under other names
            return FileAudit("a link to a folder").add([Hit("unchecked-format", leads)])
    try:
        return audit_file(path, folder.file(path))
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ESPIPE):
            raise
        return FileAudit().add([Hit("broken-file", "it is a dangling link, a pipe or a device")])


def _relate(files: dict[str, FileAudit], *, whole: bool) -> None:
    """Add what only a file's place in the folder, or its neighbours, can show."""
    for path, file in files.items():
        if _CUSTOM_GENERATE.search(path):
            file.add([Hit("custom-generate", "its path is the one that transformers looks for")])
        if file.weight_map is not None:
            file.add(check_index(path, file.weight_map, files if whole else None))
        if file.pipeline is not None:
            file.add(check_pipeline(path, file.pipeline, files))
    for path, hit in (*check_copies(files), *check_numbering(files if whole else {})):
        files[path].add([hit])
