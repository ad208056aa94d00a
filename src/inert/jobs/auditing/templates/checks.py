"""Parse a chat template and run every check on it."""

import hashlib
import unicodedata
from collections.abc import Iterator

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser

from inert.errors import FormatError, quote
from inert.jobs.auditing.rules import Hit
from inert.jobs.auditing.templates import wording
from inert.jobs.auditing.templates.flow import Flow

MAX_TEMPLATE_CHARACTERS = 200_000
STEPS_PER_CHARACTER = 10  # macros that call each other can multiply the work

_LOADS = (nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)


class _Generation(Extension):
    """transformers' `{% generation %}` block, which only marks the assistant's text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


_PARSER = jinja2.Environment(
    trim_blocks=True,
    lstrip_blocks=True,
    extensions=[_Generation, "jinja2.ext.loopcontrols", "jinja2.ext.do"],
)


def check_template(text: str) -> tuple[list[Hit], bytes | None]:
    """Give the hits, by line, and a digest that ignores comments and layout, if it parses."""
    if len(text) > MAX_TEMPLATE_CHARACTERS:
        cause = f"the template has {len(text)} characters; the limit is {MAX_TEMPLATE_CHARACTERS}"
        return [Hit("broken-file", cause)], None
    text = text.removeprefix("\ufeff")
    hits = list(_invisible(text, 1))
    try:
        tree = _PARSER.parse(text)
        hits.extend(_check_syntax(tree, look_at_escapes=not hits))
        hits.extend(_check_flow(Flow(tree, STEPS_PER_CHARACTER * (len(text) + 100))))
        return list(dict.fromkeys(hits)), hashlib.sha256(ascii(tree).encode()).digest()
    except jinja2.TemplateSyntaxError as error:
        hits.append(Hit("broken-file", f"invalid Jinja: {quote(error.message)}", line=error.lineno))
    except RecursionError:
        hits.append(Hit("broken-file", "the template nests too deeply to be followed"))
    except (FormatError, ValueError) as error:  # the latter for a number of thousands of digits
        hits.append(Hit("broken-file", str(error)))
    return hits, None


def _invisible(text: str, first_line: int) -> Iterator[Hit]:
    if found := list(wording.invisible(text)):
        first = text[found[0]]
        name = f"U+{ord(first):04X} {unicodedata.name(first, '')}".strip()
        line = first_line + text.count("\n", 0, found[0])
        yield Hit("template-invisible", f"{len(found)} in all, the first being {name}", line=line)


def _check_syntax(tree: nodes.Template, *, look_at_escapes: bool) -> Iterator[Hit]:
    """Find what is wrong wherever it stands, even in code that nothing seems to reach."""
    for node in tree.find_all((*_LOADS, nodes.Getattr, nodes.Const)):
        if isinstance(node, _LOADS):
            target = getattr(node.template, "value", "a computed name")
            evidence = f"{type(node).__name__.lower()} of {quote(target)}"
            yield Hit("template-include", evidence, line=node.lineno)
        elif isinstance(node, nodes.Getattr):
            if wording.INTERNAL.search(node.attr):
                yield Hit("template-escape", f"the attribute {quote(node.attr)}", line=node.lineno)
        elif found := wording.ESCAPE_NAME.search(text := str(getattr(node, "value", ""))):
            yield Hit("template-escape", f"the attribute {quote(found[0])}", line=node.lineno)
        # A lone escape such as '\u200b' is how a template strips that character.
        elif look_at_escapes and len(text) > 1:
            yield from _invisible(text.replace("\n", " "), node.lineno)


def _check_flow(flow: Flow) -> Iterator[Hit]:
    for line, evidence in flow.escapes:
        yield Hit("template-escape", evidence, line=line)
    if backdoor := flow.output.backdoor:
        trigger, payload = backdoor
        evidence = f"a test for {quote(trigger.text)} decides whether {quote(payload)} is added"
        yield Hit("template-backdoor", evidence, line=trigger.line)
        flow.phrases.pop(trigger.text, None)
    for phrase, line in flow.phrases.items():
        yield Hit("template-phrase", quote(phrase), line=line)
    for prose, line in flow.prose.items():
        yield Hit("template-prose", quote(" ".join(prose.split()), 1000), line=line)
