"""Sign and verify with a local elliptic-curve key, through OpenSSF's model-signing library."""

import base64
import json
import os
import re
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from inert.errors import UsageError, missing_extra, quote
from inert.format.shard_index import is_safetensors_index
from inert.jobs.downloads import BOOKKEEPING, read_whole
from inert.jobs.integrity.report import Report
from inert.jobs.integrity.target import SIGNATURE, Target
from inert.storage.local.atomic import local_sink
from inert.storage.local.file import LocalFile

MAX_SIGNATURE_BYTES = 100_000_000
CHECK = "signature"
_CURVES = "key in PEM form, on the curve P-256, P-384 or P-521"

StrPath = str | os.PathLike[str]


def sign(
    path: StrPath, key: StrPath, *, signature: StrPath | None = None, password: str | None = None
) -> str:
    """Sign a file, or every file of a folder. Give the path of the signature."""
    library, target = _library(), Target(path)
    model, output = _paths(target, signature)
    target.require_regular()
    if not target.files.keys() - {SIGNATURE}:
        raise UsageError(f"{target.name}: there is no file to sign; check the path")
    if any(os.path.samefile(key, _place(model, name)) for name in target.files):
        raise UsageError(f"{key}: the private key would be published with the model; move it out")
    if output.is_file() and output.suffix != ".sig":
        raise UsageError(f"{output}: the signature would replace this file; end its name in .sig")
    config = library.signing.Config()
    try:
        # The library hands the password on to code that wants bytes.
        config.use_elliptic_key_signer(private_key=key, password=password and password.encode())
    except (ValueError, TypeError, AttributeError):
        raise UsageError(
            f"{key}: this is not a private {_CURVES}, or its password is wrong or missing"
        ) from None
    hashing = library.hashing.Config()
    hashing.set_allow_symlinks(any(_place(model, name).is_symlink() for name in target.files))
    hashing.set_ignored_paths(paths=[*BOOKKEEPING, *_inside(model, output)])
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, SIGNATURE)
        try:
            config.set_hashing_config(hashing).sign(model, draft)
        except ValueError as error:
            raise UsageError(f"{target.name}: it cannot be signed: {error}") from None
        data = draft.read_bytes()
    with local_sink(str(output), durable=True) as sink:
        sink.write([memoryview(data)], len(data))
    return str(output)


def check_signature(
    target: Target, key: StrPath, signature: StrPath | None, report: Report
) -> None:
    library = _library()
    model, path = _paths(target, signature)
    config = library.verifying.Config()
    try:
        config.use_elliptic_key_verifier(public_key=key)
    except (ValueError, AttributeError):
        raise UsageError(f"{key}: this is not a public {_CURVES}") from None
    if not path.is_file():
        cure = "get it from the publisher"
        if signature is None and path.with_name(SIGNATURE).is_file():
            cure = f"verify the whole folder, which has {SIGNATURE}"
        report.add("signature", path.name, f"there is no signature; {cure}")
        return
    if target.refused:  # the library would follow the links, or pass over them
        report.add("signature", path.name, "it cannot be checked until the paths above are mended")
        return
    try:
        serialization, signed = _claims(path)
        hashing = _hashing_like(library, serialization)
        hashing.set_ignored_paths(
            paths=_inside(model, path), ignore_git_paths=not any(map(_is_gits, signed))
        )
        with redirect_stdout(sys.stderr):  # it prints its warnings
            config.set_hashing_config(hashing).verify(model, path)
    except OSError:
        raise
    except Exception as error:  # a damaged signature can fail in any of several libraries
        cause = quote(str(error)) if str(error) else type(error).__name__
        if str(error).startswith("Signature mismatch"):  # it is genuine, but of other contents
            is_of_file = all(part.partition(":")[0] == "." for part in signed)
            if is_of_file == target.is_folder:  # which is no sign of tampering
                kind = "file" if is_of_file else "folder"
                report.add(
                    "signature", path.name, f"it is a {kind}'s signature; verify that {kind}"
                )
                return
            cause = "the files are not those that were signed"
            _name_differences(target, signed, hashing.hash(model), serialization, report)
        report.add("signature", path.name, f"it does not verify: {cause}; do not use the model")
        return
    covered = {_file_of(part, target, serialization) for part in signed}
    report.checked[CHECK] = sorted(covered & target.files.keys())


def _name_differences(
    target: Target, signed: dict[str, str], manifest: Any, how: dict[str, Any], report: Report
) -> None:
    actual = {part.identifier: part.digest.digest_hex for part in manifest.resource_descriptors()}
    then, now = ({_file_of(part, target, how) for part in parts} for parts in (signed, actual))
    for path in sorted({_file_of(p, target, how) for p, _ in signed.items() ^ actual.items()}):
        if path not in now:
            report.add("missing", path, "it was signed; fetch it again")
        elif path not in then:
            report.add("unlisted", path, "it was not signed; find out who added it")
        else:
            report.add("changed", path, "it differs from what was signed; fetch it again")


def _file_of(part: str, target: Target, how: dict[str, Any]) -> str:
    """Name the file of a signed part, which is a path, or else path:start:end."""
    if not target.is_folder:
        return next(iter(target.files))
    return part.rsplit(":", 2)[0] if how["method"] == "shards" else part


def signature_names(target: Target) -> list[str]:
    """Name the files that may hold a signature of the target, the usual one first."""
    return [SIGNATURE] if target.is_folder else [f"{next(iter(target.files))}.sig", SIGNATURE]


def _paths(target: Target, signature: StrPath | None) -> tuple[Path, Path]:
    if not target.is_local or target.folder is None:
        raise UsageError(f"{target.name}: signatures are for local paths; download the model")
    if not target.is_folder and is_safetensors_index(target.name):
        raise UsageError(f"{target.name}: a signature covers a folder or one file; give the folder")
    usual = target.folder.path(signature_names(target)[0])
    return Path(target.name).resolve(), Path(signature or usual)


def _claims(signature: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """Read how a signature says that it hashed, and the digests. The library then checks it."""
    bundle = json.loads(read_whole(LocalFile(str(signature)), MAX_SIGNATURE_BYTES))
    predicate = json.loads(base64.b64decode(bundle["dsseEnvelope"]["payload"]))["predicate"]
    return predicate["serialization"], {r["name"]: r["digest"] for r in predicate["resources"]}


def _hashing_like(library: Any, serialization: dict[str, Any]) -> Any:
    """The library can work this out too, but then it refuses the links of the Hub's cache."""
    config = library.hashing.Config().set_allow_symlinks(True)
    algorithm = serialization["hash_type"].partition("-")[0].replace("blake2b", "blake2")
    if serialization["method"] == "shards":
        size = int(serialization["shard_size"])
        return config.use_shard_serialization(hashing_algorithm=algorithm, shard_size=size)
    return config.use_file_serialization(hashing_algorithm=algorithm)


def _is_gits(path: str) -> bool:
    return re.split("[/:]", path)[0] in (".git", ".gitattributes", ".github", ".gitignore")


def _place(model: Path, name: str) -> Path:
    return model / name if model.is_dir() else model


def _inside(model: Path, signature: Path) -> list[Path]:
    """Give the signature's path within the model's folder, if it lies there."""
    path = signature.parent.resolve() / signature.name
    return [path.relative_to(model)] if path.is_relative_to(model) else []


def _library() -> Any:
    try:
        import model_signing
    except ImportError:
        raise missing_extra("A signature", "sign") from None
    return model_signing
