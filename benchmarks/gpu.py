"""bisectbot against `git bisect run` on a real GPU: `python -m benchmarks.gpu WHEELS CLONES PYTHON [ROW...]`.

PYTHON is an interpreter with torch 2.11. CLONES holds clones named `TensorRT` and `ao`. WHEELS holds the wheels of
torch-tensorrt-rtx 2.11.0, TensorRT-RTX 1.4, dllist, and torchao 0.15.0 and 0.16.0.
"""

import argparse
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.loops import CommitLoop
from benchmarks.speed import REPROS, Row, bot
from bisectbot.system.background_threads import in_background

QUANTIZE = """
import torch
from torchao.quantization import quantize_
{first}
model = torch.nn.Sequential(torch.nn.Linear(1024, 1024)).cuda().bfloat16()
from torchao.quantization import int8_weight_only
quantize_(model, int8_weight_only())
assert model(torch.randn(8, 1024, device="cuda", dtype=torch.bfloat16)).isfinite().all()
"""
TAKE_MEMORY = 'held = torch.empty(int(0.6 * torch.cuda.mem_get_info()[1]), dtype=torch.uint8, device="cuda")'
TORCHAO = ["--package", "torchao", "--good", "0.15.0", "--bad", "0.16.0"]


@dataclass(frozen=True)
class Benchmark:
    wheels: Path
    clones: Path
    python: str
    repeats: int
    work: Path

    @property
    def flags(self) -> list[object]:
        return ["--inherit", self.python, "--find-links", self.wheels, "--offline", "--cache-dir", self.work / "cache"]

    def loop(self, script: Path, clone: str, source: str, *wheels: str) -> CommitLoop:
        where = [self.python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]
        files = [file for pattern in wheels for file in self.wheels.glob(pattern)]
        work = Path(tempfile.mkdtemp(dir=self.work))
        return CommitLoop(work, script, self.clones / clone, source, files, subprocess.check_output(where, text=True))

    def compare(self, loop: CommitLoop, ends: tuple[str, str, bool], answer: str, *command: object) -> str:
        """The two take turns. The loop's bytecode is in place; the first of bisectbot's searches may lack its own."""
        loop.run(loop.step, ends[0])
        theirs, ours = [], []
        for _ in range(self.repeats):
            seconds, runs, commit = loop.bisect(*ends)
            timing = bot("run", *command, *self.flags)
            assert commit == answer, commit
            assert [commit["sha"][:10] for commit in timing.result["commits"]] == [answer], timing.result["summary"]
            theirs.append(seconds)
            ours.append(timing.seconds)
        times = [" ".join(f"{seconds:.1f}" for seconds in side) for side in (theirs, ours)]
        ratio = statistics.median(theirs) / statistics.median(ours)
        return f"loop {times[0]} s, {runs} runs; bisectbot {times[1]} s; {ratio:.2f}x"

    def tensorrt(self, name: str, answer: str) -> Iterator[Row]:
        script, repo = REPROS / name, f"torch-tensorrt-rtx={self.clones / 'TensorRT'}"
        loop = self.loop(script, "TensorRT", "py/torch_tensorrt", "*tensorrt*.whl", "dllist*.whl")
        yield name, self.compare(loop, ("8903707b90", "90c4cf4f2a", True), answer, script, "--repo", repo)

    def bfloat16(self) -> Iterator[Row]:
        return self.tensorrt("tensorrt_rtx_bfloat16_fixed.py", "788953671d")

    def index_put(self) -> Iterator[Row]:
        return self.tensorrt("tensorrt_rtx_index_put_fixed.py", "949ed54881")

    def torchao(self) -> Iterator[Row]:
        """The commits on main between 0.15.0 and 0.16.0."""
        (script := self.work / "quantize.py").write_text(QUANTIZE.format(first=""))
        loop = self.loop(script, "ao", "torchao", "torchao-0.15.0-*.whl")
        good, bad, repo = "51fd90e50d", "79c8d01f0a", f"torchao={self.clones / 'ao'}"
        flags = ["--package", "torchao", "--good", f"git:{good}", "--bad", f"git:{bad}", "--repo", repo]
        yield "torchao's commits", self.compare(loop, (good, bad, False), "10ad5bd552", script, *flags)

    def memory(self) -> Iterator[Row]:
        (script := self.work / "large.py").write_text(QUANTIZE.format(first=TAKE_MEMORY))
        search, most = in_background(lambda: bot("run", script, *TORCHAO, *self.flags)), 0
        while not search.done():
            commands = (process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"]))
            most = max(most, sum(len(words) == 2 and words[1].endswith(script.name) for words in commands))
        result = search.result().result
        yield "60% of the GPU's memory", f"{result['suspects']} in {len(result['runs'])} runs, at most {most} at once"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("wheels", "clones"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("python")
    parser.add_argument("rows", nargs="*", default=["bfloat16", "index_put", "torchao", "memory"])
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        Path(work).chmod(0o755)  # A sandboxed repro may run as another user.
        benchmark = Benchmark(given.wheels, given.clones, given.python, given.repeats, Path(work))
        for name in given.rows:
            for label, figure in getattr(benchmark, name)():
                print(f"| {label} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
