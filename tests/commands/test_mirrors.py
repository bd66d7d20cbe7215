"""Company mirrors of PyPI: passwords, private certificates and limited range requests."""

import base64
import shutil
import ssl
import subprocess

import pytest

from tests.world.wheels import module

pytestmark = pytest.mark.slow


@pytest.fixture
def mirror(workspace, index):
    """An index with no metadata file for torch-tensorrt, so that its wheel is read with range requests."""
    index.add("/simple", module("torch", "2.8.0"), module("torch-tensorrt", "2.8.0", requires=["torch"]))
    return index


def check_passes(workspace, *flags):
    done = workspace.cli(
        "check", workspace.script("import torch_tensorrt"), "--at", "2.8.0", "--steady", "--pypi-only", *flags
    )
    assert "secret" not in done.stdout + done.stderr
    return done.returncode == 0


@pytest.mark.parametrize("status", [404, 501])
def test_a_mirror_that_refuses_suffix_ranges_works(workspace, mirror, status):
    mirror.refuse = lambda headers: status if headers.get("Range", "").startswith("bytes=-") else None
    assert check_passes(workspace, *mirror.flags)


@pytest.mark.parametrize("named_in", [None, "variable", "file"])
def test_a_mirror_with_a_password_and_absolute_links_works(workspace, mirror, monkeypatch, named_in):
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
    assert check_passes(workspace)


def test_a_link_to_another_host_gets_no_password(workspace, mirror):
    sent = []
    mirror.refuse = lambda headers: sent.append((headers["Host"], "Authorization" in headers))
    mirror.link_prefix = mirror.url.replace("127.0.0.1", "localhost")
    assert check_passes(workspace, "--pypi-url", f"{mirror.url}/simple".replace("://", "://me:secret@"))
    assert {signed_in for host, signed_in in sent if host.startswith("localhost")} == {False}


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_private_certificate_is_trusted_through_ssl_cert_file(workspace, mirror, monkeypatch):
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
