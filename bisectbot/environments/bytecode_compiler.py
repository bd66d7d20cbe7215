"""A program that compiles sources for the base interpreter which runs it. It executes none of them.

With no arguments it prints its cache tag and magic number. With JOBS OUT, it compiles each [digest, date, path] in
the file JOBS to OUT/digest.pyc, and prints the digest whether or not that worked.
"""

from __future__ import annotations

import sys
from importlib.util import MAGIC_NUMBER

_MEMORY = 2 << 30


def _compile_all(jobs: str, out: str) -> None:
    import contextlib
    import hashlib
    import json
    import marshal
    import resource
    import struct
    import warnings
    from pathlib import Path

    with contextlib.suppress(ValueError):  # The limit is lower already.
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    for digest, date, path in json.loads(Path(jobs).read_text()):
        with contextlib.suppress(Exception), warnings.catch_warnings():
            # Bytecode would hide a warning from every run but the first, and the warning may be the bug.
            warnings.simplefilter("error")
            source = Path(path).read_bytes()
            if hashlib.sha256(source).hexdigest().startswith(digest):
                code = compile(source, "<bytecode>", "exec", dont_inherit=True, optimize=0)
                header = MAGIC_NUMBER + struct.pack("<III", 0, date, len(source))
                Path(out, "part").write_bytes(header + marshal.dumps(code))
                Path(out, "part").rename(Path(out, f"{digest}.pyc"))
        print(digest, flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        _compile_all(*sys.argv[1:])
    else:
        print(sys.implementation.cache_tag, MAGIC_NUMBER.hex())
