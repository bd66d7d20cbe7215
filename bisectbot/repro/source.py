"""Reads a script's text, whatever encoding it was saved in, and repairs what pasting does to it."""

import json
import logging
import re
import textwrap
from pathlib import Path

from bs4 import UnicodeDammit

from bisectbot.errors import InputError

MAX_BYTES = 1_000_000

# Without a handler, its warning about undecodable bytes goes to stderr, even for an empty file.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())

# A PEP 263 declaration, such as `# -*- coding: latin-1 -*-`, on the first or second line.
_CODING_DECLARATION = re.compile(r"\A((?:[^\n]*\n)??[ \t\f]*#[^\n]*?coding[:=][ \t]*)([-\w.]+)")
# A string that never closes runs to its line's or the file's end, so that no text is scanned twice.
_STRING_OR_CODE = re.compile(
    r"""(?P<string>\"\"\"(?>\\.?|[^\\])*?(?:\"\"\"|\Z)|'''(?>\\.?|[^\\])*?(?:'''|\Z)"""
    r"""|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?)|\#[^\n]*|[^"'\#]+""",
    re.DOTALL,
)
_WIDE_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u202f\u3000"
_PASTED_SPACES = {ord(space): " " for space in _WIDE_SPACES} | dict.fromkeys((0x200B, 0xFEFF, 0x1A), "")


def read_source(path: Path) -> str:
    """Return the script as Python will accept it in UTF-8. Line numbers and string literals are unchanged."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"There is no script at {path}.") from None
    except OSError as error:
        raise InputError(f"Cannot read the script {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over 1 MB. Move its data into a file beside it.")
    text = re.sub(r"\r\r\n|\r\n?", "\n", _decode(data, path))
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes, so it is not a Python script.")
    # Web pages and chat programs insert unusual spaces, which Python accepts only inside strings.
    text = _STRING_OR_CODE.sub(lambda part: part["string"] or part[0].translate(_PASTED_SPACES), text)
    if _all_indented(text):
        text = textwrap.dedent(text)
    return _CODING_DECLARATION.sub(r"\1utf-8", text)


def _all_indented(text: str) -> bool:
    return all(line[0] in " \t" for line in text.split("\n") if line)


def _decode(data: bytes, path: Path) -> str:
    """Try a BOM, the declared encoding, UTF-8 or UTF-16 without a BOM, and Windows-1252, in that order.

    A statistical guess is refused, because a wrong one would silently change the script's string literals.
    """
    declared = [encoding for _, encoding in _CODING_DECLARATION.findall(data[:400].decode("latin-1"))]
    decoded = UnicodeDammit(data, user_encodings=[*declared, json.detect_encoding(data), "cp1252"])
    if decoded.unicode_markup and (decoded.detector.chardet_encoding or decoded.contains_replacement_characters):
        raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return decoded.unicode_markup or ""
