"""Audit one file. Its content picks the parser, and its name too where loaders go by the name."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from json import JSONDecodeError
from typing import Any

from inert.errors import FormatError, quote
from inert.format.checksums import stored_digests, without_digests
from inert.format.header import LENGTH_BYTES, decode_header, header_length
from inert.format.identify import HEAD_BYTES
from inert.format.shard_index import MAX_INDEX_BYTES, is_safetensors_index
from inert.format.text import parse_json
from inert.jobs.auditing import kinds
from inert.jobs.auditing.allowlist import check_streams
from inert.jobs.auditing.configs import Template, check_config
from inert.jobs.auditing.gguf_header import gguf_templates
from inert.jobs.auditing.pickle_search import find_streams
from inert.jobs.auditing.rules import Hit
from inert.jobs.containers import tars
from inert.jobs.containers.detection import kind_of
from inert.jobs.containers.zips import Archive, Member
from inert.jobs.downloads import is_mac_companion, read_whole
from inert.storage.source import Source

MAX_CONFIG_BYTES = 16 << 20
MAX_TEMPLATES = 64  # in one file, an archive included
MAX_HITS = 100  # of one rule in one file; the rest are counted

_VOCABULARY = re.compile(r"(tokenizer|tekken|vocab(-src|-tgt)?|target_vocab)\.json")
_LOADER_READS = re.compile(r"config|index|modules|template|tokens|params")
_TEMPLATE_SUFFIXES = (".jinja", ".jinja2", ".j2")
_TORCH_RECORD = re.compile(r"[^/]*/((data|constants)/\d+|byteorder|version|\.[\w/]+)")


@dataclass
class FileAudit:
    kind: str = "unreadable"
    checked: bool = False
    hits: list[Hit] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)  # by rule, with those past MAX_HITS
    templates: list[tuple[Template, bytes]] = field(default_factory=list)  # with their digests
    tensors: frozenset[str] | None = None  # if it is valid safetensors
    weight_map: dict[str, Any] | None = None  # if it is a shard index
    pipeline: dict[str, Any] | None = None  # if it is a diffusers pipeline's index

    def add(self, hits: Iterable[Hit]) -> "FileAudit":
        for hit in hits:
            self.counts[hit.rule] = seen = self.counts.get(hit.rule, 0) + 1
            if seen <= MAX_HITS:
                self.hits.append(hit)
        return self

    def summary(self) -> list[Hit]:
        rest = [Hit(r, f"and {n - MAX_HITS} more") for r, n in self.counts.items() if n > MAX_HITS]
        return self.hits + rest


def audit_file(path: str, source: Source) -> FileAudit:
    """Audit the file at `path` in its folder. Damage is a hit; a failure to read it is raised."""
    result = FileAudit()
    return result.add(_Inspection(path, source, result).run())


class _Inspection:
    def __init__(
        self, path: str, source: Source, result: FileAudit, archive: "_Inspection | None" = None
    ) -> None:
        self.path, self.name = path, posixpath.basename(path).lower()
        self.source, self.result, self.nested = source, result, archive is not None
        self.templates: Iterator[int] = archive.templates if archive else count(1)

    def run(self) -> Iterator[Hit]:
        try:
            for found in self._contents():
                if isinstance(found, Hit):
                    yield found
                else:
                    yield from self._template(found)
        except FormatError as error:
            yield Hit("broken-file", str(error).removeprefix(f"{self.source.name}: "))

    def _is(self, kind: str, *, checked: bool = True) -> None:
        self.result.kind, self.result.checked = kind, checked

    def _contents(self) -> Iterator[Hit | Template]:
        source, name = self.source, self.name
        head = source.head(HEAD_BYTES) if isinstance(source, Member) else source.read(0, HEAD_BYTES)
        kind = kind_of(head, source.size)
        # A header's length can be any two bytes, such as "MZ" or "#!".
        if program := kinds.program(name, head, by_content=kind != "safetensors"):
            yield program
        # Any file can be given to an unpickler, whatever else it is.
        innocent = kind == "safetensors" or (not kind and kinds.is_plain(name, head))
        streams = find_streams(source, head, kind, innocent=innocent, nested=self.nested)
        stream_rules = set()
        for found in check_streams(streams):
            stream_rules.add(found.rule)
            yield found
        if not kind and is_mac_companion(name, source):
            self._is("macOS attributes", checked=False)
        # Names come first: a config whose first bytes also pass for a tar header is still a config.
        elif _VOCABULARY.fullmatch(name):
            self._is("vocabulary", checked=False)
        elif name.endswith(".json"):
            yield from self._json()
        elif name.endswith((".yaml", ".yml")):
            yield from self._yaml()
        elif name.endswith(_TEMPLATE_SUFFIXES):
            yield self._template_file()
        elif name.endswith(".safetensors") or kind == "safetensors":
            yield from self._safetensors(head)
        elif head.startswith(b"GGUF"):
            self._is("GGUF header")
            yield from gguf_templates(source)
        elif kind in ("zip", "tar"):
            self._is(f"{kind} archive")
            if "broken-file" not in stream_rules:  # so it is whole, and within limits
                yield from self._members(kind)
        elif kind == "npy":
            self._is("NumPy array")
        elif stream_rules or kind == "pickle" or (self.nested and name.endswith(".pkl")):
            self._is("pickle")
        elif program:
            self._is("code", checked=False)
        else:
            what, hit = kinds.unparsed(name, head, source.size)
            self._is(what, checked=False)
            yield from [hit] if hit else []

    def _safetensors(self, head: bytes) -> Iterator[Hit | Template]:
        self._is("safetensors header")
        size = self.source.size
        header = decode_header(self.source.read(LENGTH_BYTES, header_length(head, size)), size)
        stored_digests(header.metadata)  # raises on malformed ones, as loading would
        self.result.tensors = frozenset(header.entries)
        # Some libraries keep a config in the metadata, and hand it to Hydra.
        for key, text in without_digests(header.metadata or {}).items():
            try:
                value = parse_json(text) if text.lstrip().startswith(("{", "[")) else text
            except FormatError as error:
                if not isinstance(error.__context__, JSONDecodeError):  # a loader could read it
                    yield Hit("broken-file", str(error), f"__metadata__[{quote(key, 60)}]")
                value = text
            if isinstance(value, str) and (found := re.search(r"_target_\W{1,8}[\w.]+", value)):
                yield Hit("config-call", quote(found[0]), f"__metadata__[{quote(key, 60)}]")
            yield from check_config({key: value}, self.name, place="__metadata__")

    def _yaml(self) -> Iterator[Hit | Template]:
        from inert.jobs.auditing.yaml_data import read_yaml  # PyYAML is slow to import

        self._is("config")
        for document in (yield from read_yaml(read_whole(self.source, MAX_CONFIG_BYTES))):
            yield from check_config(document, self.name)

    def _json(self) -> Iterator[Hit | Template]:
        is_index = ".index." in self.name
        self._is("shard index" if is_index else "config")
        try:
            raw = read_whole(self.source, MAX_INDEX_BYTES if is_index else MAX_CONFIG_BYTES)
            document = parse_json(raw)
        except FormatError as error:
            # Logs and results are often long, or JSON Lines, and no loader reads them.
            if _LOADER_READS.search(self.name):
                raise
            self._is("JSON that cannot be parsed", checked=False)
            yield Hit("unchecked-format", str(error))
            return
        if isinstance(document, dict) and isinstance(shards := document.get("weight_map"), dict):
            self.result.weight_map = shards
        elif is_safetensors_index(self.name):
            raise FormatError("the shard index has no 'weight_map' object")
        if isinstance(document, dict) and "model_index" in self.name:
            self.result.pipeline = document
        yield from check_config(document, self.name)

    def _template_file(self) -> Template:
        self._is("chat template")
        try:
            text = read_whole(self.source, MAX_CONFIG_BYTES).decode()
        except UnicodeError as error:
            raise FormatError(f"it is not UTF-8, as loaders expect ({error})") from None
        folder, name = posixpath.split(self.path)
        if posixpath.basename(folder) == "additional_chat_templates":
            return Template(text, name.rpartition(".")[0])
        return Template(text, "default" if self.name == "chat_template.jinja" else None)

    def _template(self, template: Template) -> Iterator[Hit]:
        from inert.jobs.auditing.templates.checks import check_template  # jinja2 is slow to import

        if next(self.templates) > MAX_TEMPLATES:
            raise FormatError(f"it holds more than the limit of {MAX_TEMPLATES} chat templates")
        hits, digest = check_template(template.text)
        if digest and template.name is not None:
            self.result.templates.append((template, digest))
        for hit in hits:
            place = ", ".join(
                filter(None, (template.place, f"line {hit.line}" if hit.line else ""))
            )
            yield hit._replace(place=place, line=None if template.place else hit.line)

    def _members(self, kind: str) -> Iterator[Hit]:
        members: Iterable[tuple[str, Source]]
        if kind == "zip":
            archive = Archive(self.source)
            members = [
                (member.path, member)
                for member in archive.members
                if member.size and not (archive.is_torch and _TORCH_RECORD.fullmatch(member.path))
            ]
        else:
            members = (m for m in tars.members(self.source) if m[0] not in ("storages", "tensors"))
        for path, member in members:
            for hit in _Inspection(path, member, FileAudit(), self).run():
                yield hit._replace(place=" > ".join(filter(None, (path, hit.place))), line=None)
