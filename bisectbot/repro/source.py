"""A script's text, however it was saved or pasted."""

import codecs
import re
import textwrap
from pathlib import Path

from bisectbot.errors import InputError

MAX_BYTES = 1_000_000

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_COOKIE = re.compile(r"\A((?:[^\n]*\n)??[ \t\f]*#[^\n]*?coding[:=][ \t]*)([-\w.]+)")
# A string that never closes runs to its line's or the file's end, so that no text is scanned twice.
_STRING_OR_REST = re.compile(
    r"""(?P<string>\"\"\"(?>\\.?|[^\\])*?(?:\"\"\"|\Z)|'''(?>\\.?|[^\\])*?(?:'''|\Z)"""
    r"""|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?)|\#[^\n]*|[^"'\#]+""",
    re.DOTALL,
)
_WIDE_SPACES = "\u00a0\u2002\u2003\u2007\u2009\u202f\u3000"
_PASTED_SPACES = {ord(space): " " for space in _WIDE_SPACES} | dict.fromkeys((0x200B, 0xFEFF, 0x1A), "")


def read_source(path: Path) -> str:
    """The file as Python will accept it in UTF-8. Line numbers and string literals are unchanged."""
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
    text = _STRING_OR_REST.sub(lambda part: part["string"] or part[0].translate(_PASTED_SPACES), text)
    return _COOKIE.sub(r"\1utf-8", textwrap.dedent(text) if _all_indented(text) else text)


def _all_indented(text: str) -> bool:
    return all(line[0] in " \t" for line in text.split("\n") if line)


def _decode(data: bytes, path: Path) -> str:
    for encoding in _encodings(data):
        try:
            return data.decode(encoding)
        except (UnicodeError, LookupError):
            continue
    raise InputError(f"{path} is not text in a known encoding. Save it as UTF-8.")


def _encodings(data: bytes) -> list[str]:
    for mark, encoding in _BOMS:
        if data.startswith(mark):
            return [encoding]
    if data[1:4:2] == b"\0\0":
        return ["utf-16-le"]
    if data[0:3:2] == b"\0\0":
        return ["utf-16-be"]
    declared = _COOKIE.match(data[:400].decode("latin-1"))
    return [*([declared[2]] if declared and not data.startswith(codecs.BOM_UTF8) else []), "utf-8-sig", "cp1252"]
