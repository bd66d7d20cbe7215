"""A standalone program that compiles sources to bytecode, without executing them. A venv's base interpreter runs it.

Given a marshalled list of (digest, mtime, path), it compiles each path to `digest.pyc` in the current folder. An
inherited source has no digest, and gets the name that `bytecode_loader.py` looks for. With no argument, the program
prints the interpreter's cache tag and magic number. It starts for each batch, so it imports little.
"""

import _imp
import contextlib
import hashlib
import marshal
import os
import resource
import struct
import sys
import warnings
from importlib.util import MAGIC_NUMBER


def _compile_all(jobs: str) -> None:
    with contextlib.suppress(ValueError):  # The limit may be lower already.
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    # Bytecode would hide a warning from every run but the first, and the warning may be the bug.
    warnings.simplefilter("error")
    with open(jobs, "rb") as file:
        sources = marshal.load(file)
    for digest, mtime, path in sources:
        with contextlib.suppress(Exception), open(path, "rb") as file:
            stamp = mtime or int(os.fstat(file.fileno()).st_mtime) & 0xFFFFFFFF
            name = digest or _imp.source_hash(0, path.encode(errors="replace")).hex()
            source = file.read()
            if hashlib.sha256(source).hexdigest().startswith(digest):
                code = compile(source, "<bytecode>", "exec", dont_inherit=True, optimize=0)
                header = MAGIC_NUMBER + struct.pack("<III", 0, stamp, len(source))
                with open("part", "wb") as part:
                    part.write(header + marshal.dumps(code))
                os.rename("part", f"{name}.pyc")


if __name__ == "__main__":
    if sys.argv[1:]:
        _compile_all(sys.argv[1])
    else:
        print(sys.implementation.cache_tag, MAGIC_NUMBER.hex())
