"""Check a model against all that vouches for it, and never pass it for want of a proof."""

from typing import Any

from inert.errors import UsageError, listing
from inert.jobs.integrity import embedded, lists, signing, structure, sums
from inert.jobs.integrity.report import Report
from inert.jobs.integrity.target import Target
from inert.jobs.progress import Progress
from inert.storage.locate import Options


def verify(
    source: Any,
    *,
    structure_only: bool = False,
    against: str | None = None,
    key: signing.StrPath | None = None,
    signature: signing.StrPath | None = None,
    storage_options: Options = None,
    progress: Progress | None = None,
) -> Report:
    """Check a file or folder: its structure, SHA256SUMS, and the checksums embedded in it.

    `against` adds the hashes of an `hf://` repository, and `key` the signature. The report is true
    when nothing is wrong. Raises `UsageError` when there is nothing to check the contents against.
    """
    if structure_only and (against is not None or key is not None):
        raise UsageError("--structure-only reads no contents; drop it, or --against and --key")
    if signature is not None and key is None:
        raise UsageError("a signature is checked with a public key; give --key too")
    target = Target(source, storage_options)
    report = Report(target.name)
    if target.is_folder and target.name.lower().startswith(("http://", "https://")):
        report.notes.append("a web folder cannot be listed, so files that were added go unseen")
    files = structure.check_structure(target, report)
    if key is not None:
        signing.check_signature(target, key, signature, report)
    else:
        names = signing.signature_names(target)
        for name in filter(target.beside, names):
            needs = "--key" if name == names[0] else "the folder and --key"
            report.notes.append(
                f"the signature {listing([name])} was not checked: it needs {needs}"
            )
    if structure_only:
        if report.ok and not target.refused and not report.checked[structure.CHECK]:
            raise UsageError(f"{target.name}: there is no safetensors file here; check the path")
        report.notes.append("only the structure was checked, not the contents")
    else:
        found = [lists.stored_list(target, report)]
        if against is not None:
            found.append(lists.hub_list(against, target, report, storage_options))
        lists.check_lists([each for each in found if each is not None], target, report, progress)
        embedded.check_digests(files, report, progress)
    report.problems[:0] = target.refused.values()
    if not structure_only:
        _check_coverage(target, report)
    return report


def _check_coverage(target: Target, report: Report) -> None:
    """Say what no proof covered: taking a proof away must not be a way to pass."""
    proofs = [paths for check, paths in report.checked.items() if check != structure.CHECK]
    covered = {path for paths in proofs for path in paths}
    if not covered and report.ok:
        raise UsageError(
            f"{target.name}: there is nothing to check the contents against: no {sums.NAME} and no "
            "embedded checksums; give --against hf://org/repo or --key, or --structure-only"
            + "".join(f" ({note})" for note in report.notes)
        )
    settled = covered | {sums.NAME, *signing.signature_names(target)}
    settled |= {problem.file for problem in report.problems}
    rest = [path for path in target.files if path not in settled]
    bare = set(rest).intersection(report.checked[structure.CHECK]) if covered else set()
    bare = {path for path in bare if not target.is_index(path)}
    for path in sorted(bare):
        report.add("unchecked", path, "other files have checksums, and this one has none")
    if others := [path for path in rest if path not in bare]:
        report.notes.append(f"nothing vouches for the contents of {listing(others)}")
