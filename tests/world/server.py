"""One loopback server for three indexes: `/whl` is PyTorch's, `/nvidia` NVIDIA's and `/simple` PyPI."""

import contextlib
import hashlib
import json
import socket
import threading
import time
from collections import defaultdict
from datetime import UTC, datetime
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

ACCESS_DENIED = b"<Error><Code>AccessDenied</Code></Error>"


class Index:
    def __init__(self):
        self.pages = defaultdict(list)
        self.files = {}
        self.requests = []
        self.fault = lambda path: None
        """Returns an HTTP status, "cut" for a body that stops halfway, or None."""
        self.refuse = lambda headers: None
        """Returns an HTTP status for a request with these headers, or None."""
        self.link_prefix = ""
        """A scheme and host, to make the links on its pages absolute."""
        self.ranges = True
        self.json = True
        self.validators = {"ETag", "Last-Modified"}
        """What pages, and the test channel's files, can be revalidated by."""
        self.details = False
        """PyPI's JSON pages also give each file's size, hash and metadata file."""
        self.throttle = None
        """Bytes per second, for each connection."""
        self.bytes_sent = 0
        """Of all bodies."""
        self.statuses = []
        """The path and status of each reply."""
        self.connections = set()
        self._counting = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _handler(self))
        self._server.socket.listen(128)  # Past the default of 5, a burst of connections waits a second.
        self._server.handle_error = lambda *_: None  # Clients hang up once they have what they want.
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def use_tls(self, context):
        accept = self._server.get_request
        self._server.get_request = lambda: (context.wrap_socket((pair := accept())[0], server_side=True), pair[1])
        self.url = self.url.replace("http:", "https:")

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        # bisectbot's sessions outlive a test, and would keep their connections and the threads that serve them.
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    @property
    def options(self):
        return {"pypi_url": f"{self.url}/simple", "torch_url": f"{self.url}/whl", "nvidia_url": f"{self.url}/nvidia"}

    @property
    def flags(self):
        return [word for name, url in self.options.items() for word in ("--" + name.replace("_", "-"), url)]

    def add(self, folder, *dists, stored_in=None):
        for dist in dists:
            path = f"{stored_in or folder}/{dist.filename}"
            self.files[path] = dist
            self.pages[f"{folder}/{dist.name}/"].append((path, dist))

    def answer(self, raw_path, headers):
        path, pytorch = unquote(raw_path), raw_path.startswith("/whl")
        missing = (403, {}, ACCESS_DENIED) if pytorch else (404, {}, b"")
        if pytorch and "+" in raw_path:
            return missing
        if listed := sorted((pair for pair in self.pages.get(path, ()) if pair[1].listed), key=lambda pair: pair[0]):
            listed = [(self.link_prefix + quote(file), dist) for file, dist in listed]
            if self.json and path.startswith("/simple") and "json" in headers.get("Accept", ""):
                kind, body = "application/vnd.pypi.simple.v1+json", _json_page(listed, self.details)
            else:
                kind, body = "text/html", _html_page(listed)
            own = self._validators(body, [dist for _, dist in listed])
            return (304, own, b"") if _unchanged(own, headers) else (200, {"Content-Type": kind, **own}, body)
        if (dist := self.files.get(path.removesuffix(".metadata"))) is None:
            return missing
        if path.endswith(".metadata"):
            return (200, {}, dist.metadata) if _has_metadata(dist) else missing
        own = self._validators(dist.content, [dist]) if path.startswith("/whl/test/") else {}
        if not self.ranges:
            return 200, own, dist.content
        if "Range" not in headers:
            return 200, {"Accept-Ranges": "bytes", **own}, dist.content
        size = len(dist.content)
        first, last = headers["Range"].removeprefix("bytes=").split("-")
        start, end = (int(first), min(int(last or size), size - 1)) if first else (max(size - int(last), 0), size - 1)
        return 206, {"Content-Range": f"bytes {start}-{end}/{size}", **own}, dist.content[start : end + 1]

    def _validators(self, body, dists):
        own = {"ETag": f'"{hashlib.sha256(body).hexdigest()[:32]}"'}
        if all(dist.uploaded for dist in dists):
            newest = max(datetime.fromisoformat(dist.uploaded).astimezone(UTC) for dist in dists)
            own["Last-Modified"] = format_datetime(newest, usegmt=True)
        # Given a date and nothing else, uv would take its copy to be fresh for ten minutes.
        return {name: own[name] for name in self.validators & own.keys()} | {"Cache-Control": "no-cache"}

    def send(self, body, stream):
        step = max(int(self.throttle / 50), 1) if self.throttle else 1 << 20
        started = time.monotonic()
        for start in range(0, len(body), step):
            chunk = body[start : start + step]
            if self.throttle:
                time.sleep(max(started + (start + len(chunk)) / self.throttle - time.monotonic(), 0))
            with self._counting:
                self.bytes_sent += len(chunk)
            stream.write(chunk)


def _unchanged(own, asked):
    if "If-None-Match" in asked:
        return asked["If-None-Match"] == own.get("ETag")
    return "If-Modified-Since" in asked and asked["If-Modified-Since"] == own.get("Last-Modified")


def _has_metadata(dist):
    return not dist.sdist and dist.name != "torch-tensorrt"


def _json_page(listed, details):
    files = [
        {"filename": dist.filename, "url": link, "hashes": {}, "yanked": dist.yanked}
        | ({"upload-time": dist.uploaded} if dist.uploaded else {})
        | (_details(dist) if details else {})
        for link, dist in listed
    ]
    return json.dumps({"meta": {"api-version": "1.0"}, "name": listed[0][1].name, "files": files}).encode()


def _details(dist):
    hashes = {"sha256": hashlib.sha256(dist.content).hexdigest()}
    return {"size": len(dist.content), "hashes": hashes, "core-metadata": _has_metadata(dist)}


def _html_page(listed):
    links = []
    for link, dist in listed:
        attributes = f' data-upload-time="{dist.uploaded}"' if dist.uploaded else ""
        attributes += ' data-yanked=""' if dist.yanked else ""
        if _has_metadata(dist):
            attributes += f' data-core-metadata="sha256={hashlib.sha256(dist.metadata).hexdigest()}"'
        links.append(f'<a href="{link}"{attributes}>{dist.filename}</a><br/>')
    return f"<!DOCTYPE html><html><body>{''.join(links)}</body></html>".encode()


def _handler(index):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self):
            index.connections.add(self.connection)
            try:
                super().handle()
            finally:
                index.connections.discard(self.connection)

        def do_GET(self):
            index.requests.append(unquote(self.path))
            fault = index.fault(unquote(self.path)) or index.refuse(self.headers)
            status, headers, body = (
                (fault, {}, b"") if isinstance(fault, int) else index.answer(self.path, self.headers)
            )
            index.statuses.append((unquote(self.path), status))
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.close_connection = fault == "cut"
                index.send(body[: len(body) // 2] if fault == "cut" else body, self.wfile)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    return Handler
