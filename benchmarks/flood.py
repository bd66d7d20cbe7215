"""The bot's peak memory while a repro prints 5 GB. Run from the checkout: python -m benchmarks.flood"""

import resource
import tempfile
from pathlib import Path

import bisectbot
from tests.world.wheels import module

REPRO = """
import lib, sys
for _ in range(5000 * (lib.N - 1)):
    sys.stdout.buffer.write({!r} * 10_000)
print("the end", lib.N)
"""

with tempfile.TemporaryDirectory() as folder:
    root = Path(folder)
    for number in (1, 2):
        module("lib", f"{number}.0", f"N = {number}").save(root)
    options = {"package": "lib", "find_links": [root], "offline": True, "cache_dir": root / "cache", "steady": True}
    for name, piece in (("in lines", b"." * 99 + b"\n"), ("in one line", b"." * 100)):
        (root / "repro.py").write_text(REPRO.format(piece))
        result = bisectbot.bisect(root / "repro.py", "1.0", fail_on="the end 2", timeout=600, **options)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"5 GB {name}: {result.status} after {result.runs[0].seconds:.0f} s, peak {peak:.0f} MB")
