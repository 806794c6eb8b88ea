"""The --ssl flags. Tests that take `serve_either` run over TLS too."""

import json
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from server.wire import (
    PROMPT,
    await_load,
    failed_start,
    head,
    read_response,
    read_to_end,
    start_endless,
)


def test_plain_http_gets_no_answer(serve_tls):
    with serve_tls() as server:
        assert server.url.startswith("https://")
        with server.socket(plain=True) as connection, suppress(ConnectionResetError):
            connection.sendall(b"GET /health HTTP/1.1\r\n\r\n")
            assert b"HTTP" not in read_to_end(connection)
        assert server.request("/health")[0] == 200


def test_streams_keep_their_ends(serve_tls):
    def stream(length):
        body = json.dumps({**PROMPT, "stream": True, "max_tokens": length, "ignore_eos": True})
        lines = f"Content-Length: {len(body)}", "Connection: close"
        with server.socket() as connection:
            connection.suppress_ragged_eofs = False
            connection.sendall(head("/v1/completions", *lines) + body.encode())
            return read_to_end(connection)

    with serve_tls() as server, ThreadPoolExecutor(16) as clients:
        for answer in clients.map(stream, [1, 2, 3, 5, 8] * 80):
            assert answer.endswith(b"data: [DONE]\n\n\r\n0\r\n\r\n")


def test_a_client_that_ends_tls_and_keeps_its_socket_is_cancelled(serve_tls):
    with serve_tls() as server, closing(start_endless(server, stream=False)) as client:
        await_load(server, 1, 0)
        client.sock.settimeout(60)
        client.sock.unwrap()
        await_load(server, 0, 0)


@pytest.mark.parametrize(("level", "admitted"), [(1, {"client", None}), (2, {"client"})])
def test_clients_certificates_are_checked(serve_tls, pem, level, admitted):
    with serve_tls(f"--ssl-ca-certs={pem}/client.crt", f"--ssl-cert-reqs={level}") as server:
        answered = set()
        for name in "client", "stranger", None:
            server.tls = ssl.create_default_context(cafile=pem / "server.crt")
            if name:
                server.tls.load_cert_chain(pem / f"{name}.crt", pem / f"{name}.key")
            with suppress(ssl.SSLError, ConnectionError):
                server.fetch("/health")
                answered.add(name)
        assert answered == admitted


def test_a_checked_client_can_resume_its_session(serve_tls, pem):
    with serve_tls(f"--ssl-ca-certs={pem}/client.crt", "--ssl-cert-reqs=2") as server:
        server.tls.load_cert_chain(pem / "client.crt", pem / "client.key")
        session = None
        for resumed in False, True:
            plain = server.socket(plain=True)
            with server.tls.wrap_socket(
                plain, server_hostname="localhost", session=session
            ) as connection:
                connection.sendall(head("/ping"))
                assert (read_response(connection).status, connection.session_reused) == (
                    200,
                    resumed,
                )
                session = connection.session


def test_the_ciphers_can_be_chosen(serve_tls):
    cipher = "ECDHE-ECDSA-CHACHA20-POLY1305"
    with serve_tls(f"--ssl-ciphers={cipher}") as server:
        server.tls.maximum_version = ssl.TLSVersion.TLSv1_2
        with server.socket() as connection:
            assert connection.cipher()[0] == cipher


def test_one_file_may_hold_both_as_windows_saves_it(serve, pem, tmp_path):
    both = "\n".join((pem / name).read_text() for name in ("server.crt", "server.key"))
    (tmp_path / "both.pem").write_text(both.rstrip(), encoding="utf-8-sig", newline="\r\n")
    trusting = ssl.create_default_context(cafile=pem / "server.crt")
    with serve("--ssl-certfile", tmp_path / "both.pem", tls=trusting) as server:
        assert server.request("/health")[0] == 200


IDENTITY = "--ssl-certfile=server.crt --ssl-keyfile=server.key"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ssl-certfile=absent.crt", "--ssl-certfile absent.crt: No such file"),
        ("--ssl-certfile=", "--ssl-certfile : No such file"),
        ("--ssl-certfile=server.key", "--ssl-certfile server.key: expected a PEM certificate"),
        ("--ssl-certfile=server.crt", "there is no --ssl-keyfile"),
        ("--ssl-keyfile=server.key", "need --ssl-certfile"),
        ("--ssl-cert-reqs=2", "need --ssl-certfile"),
        (f"{IDENTITY} --ssl-keyfile=absent.key", "--ssl-keyfile absent.key: No such file"),
        (f"{IDENTITY} --ssl-keyfile=client.key", "--ssl-keyfile client.key: expected the cert"),
        ("--ssl-certfile=locked.crt --ssl-keyfile=locked.key", "with no password"),
        (f"{IDENTITY} --ssl-ca-certs=server.key", "--ssl-ca-certs server.key: expected PEM"),
        (f"{IDENTITY} --ssl-cert-reqs=1", "needs --ssl-ca-certs"),
        (f"{IDENTITY} --ssl-ciphers=ROT13", "--ssl-ciphers ROT13"),
    ],
)
def test_a_fault_stops_the_start_and_names_its_file(build, chat_model, pem, flags, message):
    assert message in failed_start(build, chat_model, *flags.split(), cwd=pem)
