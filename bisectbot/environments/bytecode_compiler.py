"""A standalone program that compiles sources to bytecode, without executing them. A venv's base interpreter runs it.

With no arguments, it prints the interpreter's cache tag and magic number. With the arguments JOBS and OUT, it compiles
each [digest, mtime, path] in the JSON file JOBS to OUT/digest.pyc, and prints the digest whether or not that worked.
"""

from __future__ import annotations

import sys
from importlib.util import MAGIC_NUMBER

_MEMORY_LIMIT = 2 << 30


def _compile_all(jobs_file: str, output_folder: str) -> None:
    # These are imported here so that printing the cache tag, which every job waits for, is quick.
    import contextlib
    import hashlib
    import json
    import marshal
    import resource
    import struct
    import warnings
    from pathlib import Path

    with contextlib.suppress(ValueError):  # The limit may be lower already.
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_LIMIT, _MEMORY_LIMIT))
    draft = Path(output_folder, "part")
    for digest, mtime, path in json.loads(Path(jobs_file).read_text()):
        with contextlib.suppress(Exception), warnings.catch_warnings():
            # Bytecode would hide a warning from every run but the first, and the warning may be the bug.
            warnings.simplefilter("error")
            source = Path(path).read_bytes()
            if hashlib.sha256(source).hexdigest().startswith(digest):
                code = compile(source, "<bytecode>", "exec", dont_inherit=True, optimize=0)
                header = MAGIC_NUMBER + struct.pack("<III", 0, mtime, len(source))
                draft.write_bytes(header + marshal.dumps(code))
                draft.rename(Path(output_folder, f"{digest}.pyc"))
        print(digest, flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        _compile_all(*sys.argv[1:])
    else:
        print(sys.implementation.cache_tag, MAGIC_NUMBER.hex())
