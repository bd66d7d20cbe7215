"""A standalone program that compiles sources to bytecode, without executing them. A venv's base interpreter runs it.

Given a JSON file that lists [digest, mtime, path], it compiles each path to `digest.pyc` in the current folder. With no
argument, it prints the interpreter's cache tag and magic number.
"""

import contextlib
import hashlib
import json
import marshal
import resource
import struct
import sys
import warnings
from importlib.util import MAGIC_NUMBER
from pathlib import Path


def _compile_all(jobs: Path) -> None:
    with contextlib.suppress(ValueError):  # The limit may be lower already.
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    # Bytecode would hide a warning from every run but the first, and the warning may be the bug.
    warnings.simplefilter("error")
    for digest, mtime, path in json.loads(jobs.read_bytes()):
        with contextlib.suppress(Exception):
            source = Path(path).read_bytes()
            if hashlib.sha256(source).hexdigest().startswith(digest):
                code = compile(source, "<bytecode>", "exec", dont_inherit=True, optimize=0)
                header = MAGIC_NUMBER + struct.pack("<III", 0, mtime, len(source))
                Path("part").write_bytes(header + marshal.dumps(code))
                Path("part").rename(f"{digest}.pyc")


if __name__ == "__main__":
    if sys.argv[1:]:
        _compile_all(Path(sys.argv[1]))
    else:
        print(sys.implementation.cache_tag, MAGIC_NUMBER.hex())
