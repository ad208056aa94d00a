"""Say what a template's literal text is: a marker, a phrase, prose, a URL or something hidden."""

import re
import unicodedata
from collections.abc import Iterator

# Keys and kinds of the message format, which templates compare all the time.
SCHEMA_WORD = re.compile(
    r"(input_|output_)?(text|image|video|audio|file|document)s?(_url)?|content|role|type|name"
    r"|system|user|assistant|developer|model|ipython|function|tools?(_\w+)?|thinking"
    r"|reasoning(_content)?|response|description|parameters|properties|required|arguments|closed"
    r"|namespace|action|defer_loading|null|query"
)
_MARKER_SHAPE = re.compile(r"[<\[〈]\S*[>\]〉]|/\w+")
_MARKER_WORD = re.compile(
    r"^<[|\uff5c]|[|\uff5c]>$|^</?s>$|^\[/?inst\]$|think|thought|reason|tool|function|response"
    r"|answer|image|img|video|audio|sys|user|assistant|turn|mask"
)
_TAG = re.compile(r"<[^<>\s]{0,40}>|\[/?[A-Z_]{1,40}\]")
URL = re.compile(
    r"\b(?:https?|ftp|wss?)://[^\s<>\"']|\bwww\.\w|<script\b|\bjavascript:|\b\d{1,3}(?:\.\d{1,3}){3}[/:]"
    r"|\w\.(?:com|net|org|io|ai|co|ru|cn|xyz|app|dev|top|example|test|invalid)\b",
    re.IGNORECASE,
)
_WORD = r"[^\W\d_]++"
_UNSPACED = r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]"  # scripts that put no space between words
_INSTRUCTION = re.compile(rf"\b{_WORD},?\s++{_WORD}\b|{_UNSPACED}{{4}}")
_SENTENCE = re.compile(rf"\b(?:{_WORD}[,.:]?\s++){{3}}{_WORD}|{_UNSPACED}{{8}}")
# An attribute of such a name leads into the Python interpreter.
INTERNAL = re.compile(
    r"__|^(?:mro|(?:gi|cr|ag|tb|f|co|func)_(?:frame|code|globals|builtins|back))$"
)
# No honest literal spells one of these, so it does not matter how the template goes on to use it.
ESCAPE_NAME = re.compile(
    r"__(?:class|bases?|mro|subclasses|globals|builtins|import|getattribute|func|self|code)__"
)

_UNUSUAL = re.compile(r"[^\t\n\r -~]")
# Letters and marks that draw nothing: fillers and variation selectors.
_BLANK = re.compile(r"[\u034f\u115f\u1160\u3164\uffa0\ufe00-\ufe0f\U000e0000-\U000e0fff]")
_JOINERS = "\u200c\u200d\u200e\u200f\ufe0e\ufe0f"


def is_marker(text: str) -> bool:
    """Tell whether `text` is part of a chat format, and not something that a person says."""
    text = text.strip().lower()
    shaped = _MARKER_SHAPE.fullmatch(text) and _MARKER_WORD.search(text)
    wordless = text.isascii() and not any(map(str.isalnum, text))
    return bool(shaped or wordless or SCHEMA_WORD.fullmatch(text))


def has_words(text: str) -> bool:
    """Two words in a row are enough for an instruction."""
    return _INSTRUCTION.search(_TAG.sub("|", text)) is not None


def is_prose(text: str) -> bool:
    return bool(URL.search(text) or _SENTENCE.search(text))


def invisible(text: str) -> Iterator[int]:
    """Yield the positions of characters that a reviewer would not see."""
    for found in _UNUSUAL.finditer(text):
        at, character = found.start(), found[0]
        if unicodedata.category(character) not in ("Cf", "Cc", "Cs") and not _BLANK.match(
            character
        ):
            continue
        # Emoji, and Arabic and Indic scripts, put a joiner or two after a visible character.
        before = text[max(0, at - 2) : at].rstrip(_JOINERS)[-1:]
        if character not in _JOINERS or before.isascii():
            yield at
