"""Media URLs give their bytes, within the operator's rules. Only a mock on loopback is reached."""

import base64
import contextlib
import gzip
import os
import random
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import pytest

CONTENT = random.Random(0).randbytes(10000)
LISTED = ("-d", "127.0.0.1")
NO_FILE = "invalid the URL names no readable file under --allowed-local-media-path"


@pytest.fixture
def fetch(build):
    """Gives the bytes, or the error as text."""

    def fetch(url, *options, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        command = [build / "tests/probe_fetch", *map(str, options)]
        done = subprocess.run(
            command, input=url.encode(), capture_output=True, env=inherited | variables, timeout=60
        )
        assert (done.returncode, done.stderr.decode()) == (0, "")
        return done.stdout[6:] if done.stdout.startswith(b"bytes ") else done.stdout.decode()

    return fetch


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        _, route, argument = (self.path.removeprefix(self.server.url) + "/").split("/", 2)
        with contextlib.suppress(OSError):
            getattr(self, "serve_" + route)(unquote(argument[:-1]))

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def serve_content(self, _):
        self.answer(200, CONTENT, Content_Length=len(CONTENT))

    def serve_status(self, status):
        self.answer(int(status), b"a page")

    def serve_to(self, url):
        self.answer(302, b"moved", Location=url)

    def serve_hops(self, count):
        self.serve_to(f"/hops/{int(count) - 1}" if int(count) > 1 else "/content")

    def serve_slow_hops(self, _):
        time.sleep(0.1)
        self.serve_to("/slow_hops")

    def serve_announce(self, size):
        self.answer(200, b"start", Content_Length=size)

    def serve_zeros(self, size):
        self.answer(200, gzip.compress(bytes(int(size))), Content_Encoding="gzip")

    def serve_endless(self, status):
        self.answer(int(status), Location="/content")
        while True:
            self.wfile.write(CONTENT)

    def serve_drip(self, _):
        self.answer(200)
        while True:
            self.wfile.write(b"x")
            time.sleep(0.02)

    def serve_silence(self, _):
        self.rfile.read(1)

    def log_message(self, *_):
        pass


class Mock(ThreadingHTTPServer):
    request_queue_size = 256


@contextlib.contextmanager
def serving(tls=None):
    with Mock(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.requests = []
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def mock():
    with serving() as server:
        yield server


def redirect(mock, url):
    return f"{mock.url}/to/{quote(url, safe='')}"


def test_base64_as_clients_write_it(fetch):
    for size in (0, 1, 2, 3, 3071, 3072, 3073, 10000):
        content = CONTENT[:size]
        plain = base64.b64encode(content).decode()
        lines = base64.encodebytes(content).decode().replace("\n", "\r\n")
        url_safe = base64.urlsafe_b64encode(content).decode().rstrip("=")
        for text in (plain, lines, url_safe):
            assert fetch(text, "-b", "-m", size) == content
        assert fetch("data:image/png;base64," + quote(lines), "-m", size) == content


def test_data_urls(fetch):
    for start in (
        "data:;base64,",
        " DATA:Image/JPG; BASE64,",
        "data:application/octet-stream;name=a.png;base64,",
        "data:video/webm;codecs=vp8,opus;base64,",
    ):
        assert fetch(start + "aGk=\n") == b"hi"
    assert fetch("data:image/png," + quote(CONTENT)) == CONTENT
    assert fetch("data:,a+b,%zz%00%4") == b"a+b,%zz\0%4"


def test_bad_data_is_refused_without_being_quoted(fetch):
    stray = "invalid the base64 text has a stray character at offset"
    assert fetch("data:;base64,b'aGk='") == f"{stray} 1"
    assert fetch("aGk=aGk=", "-b") == f"{stray} 3"
    assert fetch("A" * 5000 + "é", "-b") == f"{stray} 5000"
    assert fetch("A" * 4097, "-b") == "invalid the base64 text is truncated"
    assert fetch("data:image/png;base64").startswith("invalid a data URL must look like")
    for url, options in [("data:;base64,AAAAAA", []), ("data:,abcd", []), ("AAAAAA", ["-b"])]:
        assert fetch(url, "-m", 3, *options) == "too-large the file is larger than 3 bytes"


def test_what_is_no_url_is_told_the_forms(fetch):
    answers = {fetch(text) for text in ("", "/tmp/a.png", "a.png", "iVBORw0K" * 9999, "s3:a")}
    assert answers == {
        "invalid the URL must look like https://HOST/PATH, http://HOST/PATH, "
        "data:TYPE;base64,DATA or file:///PATH"
    }


@pytest.fixture
def allowed(tmp_path):
    """A folder with a file, beside a folder whose name begins the same."""
    for name in ("media/inner/a é%.png", "media-private/secret"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(CONTENT)
    (tmp_path / "media/link").symlink_to("inner/a é%.png")
    return tmp_path / "media"


def test_files_under_the_allowed_path(fetch, allowed):
    alias = allowed.with_name("alias")
    alias.symlink_to(allowed)
    for url in (
        (allowed / "inner/a é%.png").as_uri(),
        f"file://{allowed}/inner/a é%.png",
        f"file:{allowed}/./inner/..//link?query#fragment",
        f"file://localhost{alias}/link",
    ):
        for root in (allowed, f"{allowed}/", alias, "/"):
            assert fetch(url, "-p", root, "-m", len(CONTENT)) == CONTENT
    url = f"file://{allowed}/link"
    assert fetch(url, "-p", allowed, "-m", len(CONTENT) - 1).startswith("too-large")
    assert fetch(url) == "invalid file URLs need a server started with --allowed-local-media-path"


def test_all_other_files_get_one_answer(fetch, allowed):
    (allowed / "file-out").symlink_to("../media-private/secret")
    (allowed / "folder-out").symlink_to("../media-private")
    (allowed / "loop").symlink_to("loop")
    os.mkfifo(allowed / "fifo")
    inside = ["", "/", "/inner", "/absent", "/fifo", "/loop", "/file-out", "/folder-out/secret"]
    outside = ["-private/secret", "-private/absent", "/../media-private/secret", "/.." * 30]
    for ending in [*inside, *outside, "/%2e%2e%2fmedia-private/secret"]:
        assert fetch(f"file://{allowed}{ending}", "-p", allowed) == NO_FILE, ending


def test_a_detour_does_not_tell_which_folders_exist(fetch, allowed):
    for ending in ("-private", "-absent"):
        assert fetch(f"file://{allowed}{ending}/../media/link", "-p", allowed) == CONTENT


def test_malformed_file_urls(fetch, allowed):
    for url in ("file:", "file:link", "file://media/link", f"file://{allowed}/link%00.png"):
        assert fetch(url, "-p", allowed) == "invalid a file URL must look like file:///PATH"


def test_a_listed_host_is_fetched(fetch, mock):
    assert fetch(f"{mock.url}/content/a é%20?x=%2F+y#z", *LISTED, "-m", len(CONTENT)) == CONTENT
    path, headers = mock.requests[0]
    assert path.lower() == "/content/a%20%c3%a9%20?x=%2f+y"
    assert headers["User-Agent"].startswith("samewise/")
    assert fetch(f"HTTP://LocalHost:{mock.server_port}/content", "-d", "localhost.") == CONTENT


def test_signed_urls_arrive_unchanged(fetch, mock):
    path = "/content/a%2Fb%3D?key=A%2Fb%3D&time=1:2~,;"
    assert fetch(mock.url + path, *LISTED) == fetch(redirect(mock, path), *LISTED) == CONTENT
    assert mock.requests[0][0] == mock.requests[2][0] == path


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"]
)
def test_loopback_is_refused_however_it_is_spelled(fetch, mock, host):
    answer = fetch(f"http://{host}:{mock.server_port}/content")
    assert answer.endswith("is not a public address, and not among --allowed-media-domains")
    assert not mock.requests


def test_the_list_narrows_at_every_redirect(fetch, mock):
    other = f"http://localhost:{mock.server_port}/content"
    refusal = "localhost is not among --allowed-media-domains"
    for listed in ("127.0.0.1", "host", "localhost2"):
        assert fetch(other, "-d", listed) == f"invalid {refusal}"
    assert fetch(other.replace("//", "//127.0.0.1@"), *LISTED) == f"invalid {refusal}"
    assert not mock.requests
    assert fetch(redirect(mock, other), *LISTED) == f"invalid after a redirect: {refusal}"
    assert len(mock.requests) == 1
    assert fetch(redirect(mock, other), *LISTED, "-d", "localhost") == CONTENT


def test_redirects_are_few_and_stay_with_http(fetch, mock, allowed):
    assert fetch(f"{mock.url}/hops/10", *LISTED) == CONTENT
    assert fetch(f"{mock.url}/hops/11", *LISTED) == "invalid more than 10 redirects"
    for url in (f"file://{allowed}/link", mock.url.replace("http", "ftp")):
        answer = fetch(redirect(mock, url), *LISTED, "-p", allowed)
        assert answer == "invalid after a redirect: the URL is not http or https"


def test_a_proxy_is_used_only_for_listed_hosts(fetch, mock):
    url = f"{mock.url}/content"
    for variable in ("http_proxy", "ALL_PROXY"):
        assert "is not a public address" in fetch(url, **{variable: mock.url})
    assert "is not among" in fetch(url, "-d", "localhost", http_proxy=mock.url)
    assert not mock.requests
    assert fetch(url, *LISTED, http_proxy=mock.url) == CONTENT
    assert mock.requests[0][0] == url  # only a proxy is sent the whole URL


def test_failures_name_the_host_and_the_cause(fetch, mock):
    for path, status in [("status/404", 404), ("status/302", 302), ("endless/500", 500)]:
        answer = fetch(f"{mock.url}/{path}", *LISTED)
        assert answer == f"invalid 127.0.0.1 answered with HTTP status {status}"
    for path in ("announce/100", "endless/302"):
        answer = fetch(f"{mock.url}/{path}", *LISTED)
        assert answer.startswith("invalid the download from 127.0.0.1 failed (")
    for url in ("http:", "http://", f"{mock.url}x/", f"{mock.url}/\0", f"{mock.url}/a\r\nb: c"):
        assert fetch(url, *LISTED) == "invalid the URL is malformed"
    assert fetch(f"{mock.url}/{'a' * 20000}") == "invalid the URL is longer than 16384 bytes"


def test_size_is_limited_while_receiving(fetch, mock):
    assert fetch(f"{mock.url}/zeros/50000", *LISTED, "-m", 50000) == bytes(50000)
    for path in ("endless/200", "announce/50001", "zeros/50001"):
        answer = fetch(f"{mock.url}/{path}", *LISTED, "-m", 50000)
        assert answer == "too-large the file is larger than 50000 bytes"


@pytest.mark.parametrize("path", ["silence", "drip", "slow_hops"])
def test_the_deadline_is_for_the_whole(fetch, mock, path):
    answer = fetch(f"{mock.url}/{path}", *LISTED, "-s", 0.25)
    assert answer.endswith("the download from 127.0.0.1 took more than 0.25 seconds")


def test_cancelling_does_not_wait_for_the_host(fetch, mock):
    answer = fetch(f"{mock.url}/silence", *LISTED, "-c", 0.1, "-s", 0.9)
    assert answer == "invalid the download was cancelled"


def test_https_checks_the_certificate(fetch, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=mock"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(tls) as mock:
        url = f"{mock.url}/content"
        assert "certificate" in fetch(url, *LISTED)
        assert fetch(url, *LISTED, SSL_CERT_FILE=str(certificate)) == CONTENT


def test_downloads_share_a_budget(fetch, mock):
    assert fetch(f"{mock.url}/hops/2", *LISTED, "-r", len(CONTENT)) == CONTENT
    assert fetch(f"{mock.url}/endless/200", *LISTED, "-r", 50000).startswith("overloaded ")
