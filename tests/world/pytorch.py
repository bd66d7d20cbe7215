"""Half a year of torch and Torch-TensorRT, in miniature.

Each package has `NIGHT`, the date of its source, so a repro can place a bug on any day.

- The index lists the last 60 nightlies; older ones answer only at their URL.
- torch's ABI changes on `ABI_BREAKS`, and torch_tensorrt imports only beside the ABI it was built against.
- torch becomes 2.10.0.dev on 09-10, but torch_tensorrt asks for 2.9 until 09-23.
- TensorRT moves on 07-16 and 09-19. cu128 ends on 10-10, and cu130 begins on 09-19.
"""

from datetime import date, timedelta

from tests.world.wheels import Dist, module

FIRST, LAST = date(2025, 5, 20), date(2025, 10, 31)
NIGHTS = [str(FIRST + timedelta(days)) for days in range((LAST - FIRST).days + 1)]
MISSING = {"torch": ["2025-10-02"], "torch-tensorrt": ["2025-07-18", "2025-10-07", "2025-10-08"]}
ABI_BREAKS = ["2025-07-01", "2025-09-30", "2025-10-14", "2025-10-22"]
STALE_CACHE = "2025-10-22"
"""That night's torch_tensorrt was built against the torch of the night before, though a newer one was out."""
LATE_TORCH = "2025-10-14"
"""That night's torch was uploaded after torch_tensorrt."""
RELEASES = {
    "2.6.0": ("2024-12-11", "2025-01-29", ["cu124", "cu126"], "10.7"),
    "2.7.0": ("2025-03-11", "2025-04-23", ["cu126", "cu128"], "10.9"),
    "2.8.0": ("2025-06-24", "2025-08-06", ["cu128"], "10.12"),
    "2.9.0": ("2025-09-09", "2025-10-15", ["cu128", "cu130"], "10.13"),
}
TENSORRTS = {
    "10.7.0": "2024-12-03",
    "10.9.0.34": "2025-03-05",
    "10.12.0.36": "2025-06-12",
    "10.13.3.9": "2025-09-05",
    "10.14.1.48": "2025-11-04",
}
PLATFORM = "py3-none-manylinux_2_28_x86_64"

TORCH_TENSORRT = """
import tensorrt, torch
if torch.ABI != {abi!r}:
    raise OSError("libtorchtrt.so: undefined symbol: _ZN3c10{abi}")
"""


def base(night, lag=False):
    return (
        "2.8.0" if night <= "2025-06-24" else "2.9.0" if night < ("2025-09-23" if lag else "2025-09-10") else "2.10.0"
    )


def dev(night):
    return ".dev" + night.replace("-", "")


def nightly(night, variant=None):
    """torch_tensorrt's version on that night."""
    return f"{base(night, lag=True)}{dev(night)}" + (f"+{variant}" if variant else "")


def variants(night):
    return ["cu128"] * (night <= "2025-10-10") + ["cu130"] * (night >= "2025-09-19")


def abi(night):
    return f"v{sum(night >= day for day in ABI_BREAKS)}"


def built_against(night):
    usable = [day for day in NIGHTS if day <= night and day not in MISSING["torch"] and base(day) == base(night, True)]
    return usable[-2] if night in (STALE_CACHE, LATE_TORCH) else usable[-1]


def torch(version, night, its_abi, uploaded, requires=()):
    code = f"NIGHT = {night!r}\nABI = {its_abi!r}\n"
    return module("torch", version, code, requires=("sympy", *requires), uploaded=uploaded, tag=PLATFORM)


def torch_tensorrt(version, night, its_abi, uploaded, torch_range, tensorrt, cuda):
    major, minor = tensorrt.split(".")
    wanted = f">={tensorrt}.0,<{major}.{int(minor) + 1}.0"
    names = ["tensorrt", *(f"tensorrt-cu{cuda[2:4]}{part}" for part in ("", "-bindings", "-libs"))]
    requires = (f"torch{torch_range}", "numpy", *(name + wanted for name in names))
    code = f"NIGHT = {night!r}\n" + TORCH_TENSORRT.format(abi=its_abi)
    dist = module("torch-tensorrt", version, code, requires=requires, uploaded=uploaded, tag=PLATFORM)
    dist.files["torch_tensorrt/_version.py"] = f'__cuda_version__ = "{cuda[2:4]}.{cuda[4]}"\n'
    return dist


def publish(index):
    _publish_others(index)
    _publish_releases(index)
    for night in NIGHTS:
        _publish_night(index, night)
    for name in ("torch", "torch-tensorrt", "torchvision", "torchao"):
        dists = [dist for path, dist in index.files.items() if dist.name == name and "/nightly/" in path]
        kept = sorted({dist.version.partition(".dev")[2][:8] for dist in dists})[-60:]
        for dist in dists:
            dist.listed = dist.version.partition(".dev")[2][:8] in kept


def _publish_night(index, night):
    version, triton = base(night) + dev(night), f"3.4.0+git{night[5:7]}abcd"
    uploaded = f"{night}T{'16' if night == LATE_TORCH else '09'}:00:00Z"
    tensorrt = "10.9" if night < "2025-07-16" else "10.12" if night < "2025-09-19" else "10.13"
    own = base(night, lag=True)
    torch_range = f">={own}.dev,<2.{int(own.split('.')[1]) + 1}.0"
    for variant in ["cpu", "cu128", *(["cu130"] if night >= "2025-08-27" else [])]:
        folder = f"/whl/nightly/{variant}"
        if night.endswith("-01") or night == str(FIRST) or night == "2025-08-27":
            index.add(folder, module("pytorch-triton", triton, tag=PLATFORM), stored_in="/whl/nightly")
        if night not in MISSING["torch"]:
            index.add(folder, torch(f"{version}+{variant}", night, abi(night), uploaded, [f"pytorch-triton=={triton}"]))
        index.add(
            folder,
            module("torchao", f"0.14.0{dev(night)}+{variant}", f"NIGHT = {night!r}", uploaded=f"{night}T01:00:00Z"),
        )
        yesterday = str(date.fromisoformat(night) - timedelta(1))
        pin = [f"torch=={base(yesterday)}{dev(yesterday)}"]
        index.add(
            folder, module("torchvision", f"0.24.0{dev(night)}+{variant}", requires=pin, uploaded=f"{night}T12:00:00Z")
        )
        if variant in variants(night) and night not in MISSING["torch-tensorrt"]:
            its_abi, uploaded_at = abi(built_against(night)), f"{night}T13:00:00Z"
            index.add(
                folder,
                torch_tensorrt(nightly(night, variant), night, its_abi, uploaded_at, torch_range, tensorrt, variant),
            )


def _publish_releases(index):
    for version, (cut, day, offered, tensorrt) in RELEASES.items():
        minor = int(version.split(".")[1])
        torch_range, its_abi = f">={version},<2.{minor + 1}.0", f"r{minor}"
        for variant in [*offered, "cpu", None]:
            folder, full = (f"/whl/{variant}", f"{version}+{variant}") if variant else ("/simple", version)
            index.add(folder, torch(full, cut, its_abi, f"{day}T10:00:00Z"))
            local = f"+{variant}" if variant else ""
            vision = module(
                "torchvision", f"0.{minor + 15}.0{local}", requires=[f"torch=={version}"], uploaded=f"{day}T11:00:00Z"
            )
            index.add(folder, vision, module("torchao", f"0.{minor + 4}.0{local}", uploaded=f"{day}T11:00:00Z"))
            if variant != "cpu":
                cuda = variant or offered[-1]
                index.add(folder, torch_tensorrt(full, cut, its_abi, f"{day}T20:00:00Z", torch_range, tensorrt, cuda))


def _publish_others(index):
    for name, version, day in [
        ("numpy", "1.26.4", "2024-02-05"),
        ("numpy", "2.3.0", "2025-10-25"),
        ("sympy", "1.13.0", "2024-07-08"),
        ("setuptools", "70.0.0", "2024-05-21"),
    ]:
        index.add("/simple", module(name, version, uploaded=f"{day}T00:00:00Z"))
    for version, day in [("0.33.0", "2025-07-14"), ("0.37.0", "2025-10-08")]:
        files = {"modelopt/__init__.py": ""}
        index.add("/simple", Dist("nvidia-modelopt", version, files, ["torch>=2.6"], f"{day}T00:00:00Z"))
    for version, day in TENSORRTS.items():
        uploaded = f"{day}T00:00:00Z"
        default = "cu13" if version.startswith(("10.13", "10.14")) else "cu12"
        index.add("/simple", Dist("tensorrt", version, {}, [f"tensorrt-{default}=={version}"], uploaded, sdist=True))
        for front in ["tensorrt-cu12", *(["tensorrt-cu13"] if default == "cu13" else [])]:
            code = f"import tensorrt_libs\n__version__ = {version!r}\nCUDA = {front[-2:]}\n"
            parts = [f"{front}-{part}=={version}" for part in ("libs", "bindings")]
            sdist = Dist(front, version, {"tensorrt/__init__.py": code}, parts, uploaded, sdist=True)
            bindings = Dist(f"{front}-bindings", version, {"tensorrt_bindings/__init__.py": ""}, uploaded=uploaded)
            index.add("/simple", sdist, bindings, Dist(f"{front}-libs", version, uploaded=uploaded, sdist=True))
            index.add("/nvidia", Dist(f"{front}-libs", version, {"tensorrt_libs/__init__.py": ""}))


def publish_candidates(index, version="2.10.0", uploaded="2025-11-05T10:00:00Z", code=""):
    """Fill the test channel, or replace what it holds under the same names. `code` goes into torch_tensorrt."""
    minor = int(version.split(".")[1])
    cut, its_abi, folder = RELEASES.get(version, [str(LAST)])[0], f"r{minor}", "/whl/test/cu130"
    lead = torch_tensorrt(f"{version}+cu130", cut, its_abi, uploaded, f">={version},<2.{minor + 1}.0", "10.13", "cu130")
    lead.files["torch_tensorrt/__init__.py"] += f"CANDIDATE = True\n{code}\n"
    dists = [
        lead,
        torch(f"{version}+cu130", cut, its_abi, uploaded, ["triton==3.6.0"]),
        module("torchvision", f"0.{minor + 15}.0+cu130", requires=[f"torch=={version}"], uploaded=uploaded),
        module("triton", "3.6.0", tag=PLATFORM, uploaded=uploaded),
    ]
    for dist in dists:
        page = index.pages[f"{folder}/{dist.name}/"]
        page[:] = [pair for pair in page if pair[1].filename != dist.filename]
    index.add(folder, *dists)
