"""Replies that are stale, cut short or endless must not become an answer."""

import socketserver
import sys
import threading
import time

import pytest

import bisectbot
from bisectbot.errors import MachineError
from bisectbot.index import http
from tests.world.wheels import module

PAGE = b'<html><body><a href="lib-1.0-py3-none-any.whl">lib</a>\n</body></html>'


@pytest.fixture
def read_reply():
    """Reads a page that a server sends in these pieces, with no Content-Length."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), None) as server:
        server.daemon_threads, server.block_on_close = True, False
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()

        def read(*pieces, pause=0.0):
            def reply(connection, *_):
                connection.recv(1 << 16)
                for piece in (b"HTTP/1.0 200 OK\r\n\r\n", *pieces):
                    connection.sendall(piece)
                    time.sleep(pause)

            server.RequestHandlerClass = reply
            return http.fetch(f"http://127.0.0.1:{server.server_address[1]}/", lambda reply: http.read_page(reply, 999))

        yield read
        server.shutdown()


@pytest.mark.slow
def test_a_page_that_is_cut_short_is_an_error(read_reply):
    assert read_reply(PAGE) == PAGE
    with pytest.raises(MachineError, match="cut short"):
        read_reply(PAGE.partition(b"\n")[0])


def test_a_reply_that_drips_meets_a_deadline(read_reply, monkeypatch):
    monkeypatch.setattr(http, "_SECONDS_FOR_A_REPLY", 0.2)
    with pytest.raises(MachineError, match="still not complete"):
        read_reply(*[b" "] * 60, PAGE, pause=0.05)


@pytest.mark.parametrize("replaced", ["lib", "dep"])
def test_a_wheel_whose_hash_changed_is_fetched_and_run_again(workspace, index, replaced):
    index.details, script = True, workspace.script("import lib\nassert lib.OK and lib.dep.OK")
    for oks, culprit in (((True, False, False), "2.0"), ((True, True, False), "3.0")):
        index.pages.clear()
        for number, ok in enumerate(oks, 1):
            version, uploaded = f"{number}.0", f"2025-01-0{number}T00:00:00Z"
            for name, requires in (("dep", []), ("lib", [f"dep=={version}"])):
                code = f"import dep\nOK = {ok or name != replaced}"
                index.add("/simple", module(name, version, code, requires=requires, uploaded=uploaded))
        options = {"package": "lib", "steady": True, "pypi_only": True, "python": sys.executable, **index.options}
        assert bisectbot.bisect(script, "1.0", "3.0", **options).suspects == (culprit,)
