"""Ports and Unix sockets."""

import socket
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import pytest

from server.wire import PROMPT, failed_start


@pytest.fixture
def path():
    """pytest's own folders can be too deep for a socket."""
    with TemporaryDirectory() as folder:
        yield Path(folder) / "socket"


def test_a_taken_port_is_named(build, chat_model, server):
    port = str(urlsplit(server.url).port)
    printed = failed_start(build, chat_model, "--port", port)
    assert f"--port {port}: Address already in use" in printed


def test_a_stale_socket_is_replaced_and_ours_is_removed_at_exit(serve_either, path):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    with serve_either("--uds", path) as server:
        assert server.url.endswith(f"+unix:{path}")
        server.post("/v1/completions", PROMPT)
    assert not path.exists()


def test_a_live_socket_is_left_alone(build, chat_model, serve, path):
    with serve("--uds", path) as server:
        printed = failed_start(build, chat_model, "--uds", path)
        assert f"--uds {path}: Address already in use" in printed
        assert server.request("/health")[0] == 200


def test_a_socket_that_has_taken_the_path_outlives_the_exit(serve, path):
    with socket.socket(socket.AF_UNIX) as successor, serve("--uds", path):
        path.unlink()
        successor.bind(str(path))
    assert path.is_socket()


def test_another_kind_of_file_is_left_alone(build, chat_model, path):
    path.write_text("precious")
    assert "is not a socket" in failed_start(build, chat_model, "--uds", path)
    assert path.read_text() == "precious"


def test_a_path_too_long_is_not_cut_short(build, chat_model, path):
    assert "1 to 107 bytes" in failed_start(build, chat_model, f"--uds={path}{'s' * 100}")


def test_a_failed_start_leaves_no_socket(build, path):
    failed_start(build, path.parent, "--uds", path)
    assert not path.exists()
