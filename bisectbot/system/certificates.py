"""Finds the CA certificates to trust. By itself, requests ignores the system's store and `SSL_CERT_FILE`."""

import os
import ssl
from pathlib import Path

VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")


def trusted_certificates() -> str | bool:
    """Return the value for requests' `verify`. True selects certifi's bundle, on a system that has no store."""
    system = ssl.get_default_verify_paths()
    folder = system.capath if system.capath and any(Path(system.capath).glob("*.0")) else None
    candidates = [*(os.environ.get(name) for name in VARIABLES), system.cafile, folder]
    return next((path for path in candidates if path), True)
