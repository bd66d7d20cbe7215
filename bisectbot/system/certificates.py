"""Which certificate authorities the bot trusts. requests alone would ignore the system's, and `SSL_CERT_FILE`."""

import os
import ssl
from pathlib import Path

VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")


def trusted_certificates() -> str | bool:
    """The value for requests' `verify`. True stands for certifi's bundle, on a system that has none."""
    system = ssl.get_default_verify_paths()
    folder = system.capath if system.capath and any(Path(system.capath).glob("*.0")) else None
    return next(filter(None, [*map(os.environ.get, VARIABLES), system.cafile, folder]), True)
