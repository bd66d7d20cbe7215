"""What real runners and company networks are like: old drivers, proxies, mirrors and users without a name."""

import base64
import os
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

import bisectbot
from bisectbot.commands.builds import list_builds
from bisectbot.commands.check import run_check
from tests.world.pytorch import PLATFORM, publish_candidates
from tests.world.wheels import module

OLD_DRIVER = "NVIDIA A10G, 570.86, 8.6"


def check(workspace, index, point, code="import torch", **given):
    options = {"python": sys.executable, "steady": True, **index.options, **given}
    return run_check(str(workspace.script(code)), [point], options, lambda _: None)


@pytest.mark.parametrize(
    ("gpu", "reason"),
    [(OLD_DRIVER, "needs driver 580 or later, and this machine has 570.86"), ("Tesla V100, 580.65, 7.0", "has 7.0")],
)
def test_a_gpu_that_can_run_no_build_gets_neither_a_cpu_build_nor_cuda_13_from_pypi(workspace, index, gpu, reason):
    for variant in ("cpu", "cu130"):
        index.add(f"/whl/nightly/{variant}", module("torch", f"2.16.0.dev20261001+{variant}"))
    index.add("/simple", module("torch", "2.11.0", requires=["cuda-toolkit==13.0.2"]), module("cuda-toolkit", "13.0.2"))
    workspace.gpu(gpu)
    for point in ("nightly", "2.11.0"):
        with pytest.raises(bisectbot.MachineError, match=f"{reason}.*--cuda cpu"):
            check(workspace, index, point)
        assert check(workspace, index, point, cuda="cpu").points[0].outcome == "pass"


def test_a_release_is_paired_with_the_newest_torch_that_the_driver_runs(workspace, index):
    for version, cuda in (("2.8.0", "12.8"), ("2.11.0", "13.0"), ("2.12.0", "13.0"), ("2.13.0", "13.0")):
        index.add("/simple", module("torch", version, requires=[f"cuda-toolkit=={cuda}"]))
    index.add("/simple", module("torchao", "0.1"), module("torchao", "0.2"))
    workspace.gpu(OLD_DRIVER)
    given = {"package": "torchao", "good": "0.1", "pypi_only": True, **index.options}
    assert list_builds(None, given, lambda _: None).builds[0].packages["torch"] == "2.8.0"


def test_with_only_cpu_builds_the_report_says_that_the_gpu_is_not_used(workspace, index):
    index.add("/whl/cpu", module("torch", "2.8.0+cpu"))
    workspace.gpu(OLD_DRIVER)
    assert (
        "Only cpu builds of torch are in range, so the GPU may not be used." in check(workspace, index, "2.8.0").notes
    )


def test_a_missing_kernel_image_is_not_learned_as_the_bug(workspace):
    workspace.releases("", "raise RuntimeError('CUDA error: no kernel image is available for execution on the device')")
    result = workspace.bisect("import lib", steady=True)
    assert result.status == "inconclusive"
    assert any("--cuda chooses another variant" in note for note in result.notes)


def test_a_candidate_s_compatible_triton_comes_from_the_test_channel(workspace, pytorch_index):
    publish_candidates(pytorch_index)
    (torch,) = (dist for _, dist in pytorch_index.pages["/whl/test/cu130/torch/"])
    torch.requires = ["triton~=3.6.0"]
    pytorch_index.add(
        "/whl/test/cu130", module("triton", "3.6.1", tag=PLATFORM), module("triton", "3.7.0", tag=PLATFORM)
    )
    assert check(workspace, pytorch_index, "rc").points[0].packages["triton"] == "3.6.1"


def test_a_confined_repro_can_look_its_user_up(confined):
    confined.releases("import os, pwd\nNAME = pwd.getpwuid(os.getuid()).pw_name")
    assert (
        confined.cli("check", confined.script("import lib"), "--at", "1.0", "--steady", *confined.flags).returncode == 0
    )


# Makes the kernel's Landlock look like that of Linux 6.1. A ruleset made for version 2 then acts as it does there.
LANDLOCK_2 = """
#define _GNU_SOURCE
#include <dlfcn.h>
long syscall(long n, long a, long b, long c, long d, long e, long f) {
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    long answer = real(n, a, b, c, d, e, f);
    return n == 444 && c == 1 && answer > 2 ? 2 : answer;
}
"""


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_on_linux_6_1_landlock_confines_a_repro_if_the_bot_is_root(workspace, monkeypatch):
    if workspace.cli("doctor", "--offline", "--find-links", workspace.bin, "--sandbox", "landlock").returncode:
        pytest.skip("needs Landlock")
    subprocess.run(["gcc", "-w", "-shared", "-fPIC", "-o", "old.so", workspace.script(LANDLOCK_2, "old.c")], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(workspace.root / "old.so"))
    workspace.releases("")
    code = (
        "import lib, os\ntry:\n    os.truncate(lib.__file__, 0)\nexcept PermissionError:\n    pass\nelse:\n    exit(1)"
    )
    done = workspace.cli(
        "check", workspace.script(code), "--at", "1.0", "--steady", "--sandbox", "landlock", *workspace.flags
    )
    if os.getuid():
        assert "version 2, and 3 is needed, unless bisectbot runs as root" in done.stderr
    else:
        assert (done.returncode, "in the landlock sandbox" in done.stdout) == (0, True)


def test_doctor_misses_the_compiler(workspace, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    (line,) = (
        line
        for line in workspace.cli("doctor", "--offline", "--find-links", workspace.bin).stdout.splitlines()
        if line.startswith("compiler")
    )
    assert "warning" in line and "no-such-compiler" in line


@pytest.fixture
def mirror(workspace, index):
    """It has no metadata file for this project, so the wheel is read by ranges."""
    index.add("/simple", module("torch", "2.8.0"), module("torch-tensorrt", "2.8.0", requires=["torch"]))
    return index


def passes(workspace, *flags):
    done = workspace.cli(
        "check", workspace.script("import torch_tensorrt"), "--at", "2.8.0", "--steady", "--pypi-only", *flags
    )
    assert "secret" not in done.stdout + done.stderr
    return done.returncode == 0


@pytest.mark.parametrize("status", [404, 501])
def test_a_mirror_that_refuses_suffix_ranges(workspace, mirror, status):
    mirror.refuse = lambda headers: status if headers.get("Range", "").startswith("bytes=-") else None
    assert passes(workspace, *mirror.flags)


@pytest.mark.parametrize("named_in", [None, "variable", "file"])
def test_a_mirror_that_wants_a_password_and_gives_absolute_links(workspace, mirror, monkeypatch, named_in):
    token = f"Basic {base64.b64encode(b'me:secret/@').decode()}"
    mirror.refuse = lambda headers: None if headers.get("Authorization") == token else 401
    mirror.link_prefix, url = mirror.url, f"{mirror.url}/simple"
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("UV_INDEX_OUR_MIRROR_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OUR_MIRROR_PASSWORD", "secret/@")
    if named_in == "file":
        settings = workspace.script(f'[[index]]\nname = "our-mirror"\nurl = "{url}"\ndefault = true\n', "settings.toml")
        monkeypatch.setenv("UV_CONFIG_FILE", str(settings))
    else:
        signed_in = url.replace("://", "://me:secret%2F%40@")
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"our-mirror={url}" if named_in else signed_in)
    assert passes(workspace)


def test_a_link_to_another_host_gets_no_password(workspace, mirror):
    sent = []
    mirror.refuse = lambda headers: sent.append((headers["Host"], "Authorization" in headers))
    mirror.link_prefix = mirror.url.replace("127.0.0.1", "localhost")
    assert passes(workspace, "--pypi-url", f"{mirror.url}/simple".replace("://", "://me:secret@"))
    assert {signed_in for host, signed_in in sent if host.startswith("localhost")} == {False}


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_an_index_behind_a_private_certificate(workspace, mirror, monkeypatch):
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=test"
    )
    subprocess.run(["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    mirror.use_tls(context)
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    doctor = ["doctor", "--pypi-only", *mirror.flags]
    assert "certificate verify failed" in workspace.cli(*doctor).stdout
    monkeypatch.setenv("SSL_CERT_FILE", str(workspace.root / "cert.pem"))
    assert workspace.cli(*doctor).returncode == 0


def test_no_artifact_of_a_workflow_has_several_paths():
    """In a job's container, the runner would translate only the first."""
    lines = [
        line.strip() for file in Path(__file__).parents[2].glob("workflows/*") for line in file.read_text().split("\n")
    ]
    paths = [line for line in lines if line.startswith("path:")]
    assert paths
    assert all(line.startswith("path: ${{ runner.temp }}/") for line in paths)
