"""Downloads, from a mock of the Hub on loopback that sends large files on to a second origin."""

import contextlib
import hashlib
import http.server
import json
import os
import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir

MODEL = "owner/model"
COMMIT = "c0" * 20
WEIGHTS = "model.safetensors"


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, headers, body=b"", cut_at=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut_at])

    def do_GET(self):
        hub = self.server.hub
        hub.requests.append((self.command, self.path, self.headers))
        name = self.path.rsplit("/", 1)[1]
        if hub.refusal:
            return self.reply(*hub.refusal)
        if self.path.startswith("/api/"):
            listing = {"sha": COMMIT, "siblings": [{"rfilename": name} for name in hub.files]}
            return self.reply(200, {}, json.dumps(listing).encode())

        data = hub.files[name]
        if self.path.startswith("/storage/"):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.ranges else 0
            cut_at = hub.cuts.pop(0) if hub.cuts else None
            return self.reply(206 if start else 200, {}, hub.corrupt(data)[start:], cut_at)
        if name.endswith(".safetensors"):
            linked = {"X-Linked-Etag": f'"{hashlib.sha256(data).hexdigest()}"'}
            target = {"X-Linked-Size": len(data), "Location": f"{hub.storage}/storage/{name}"}
            return self.reply(302, {**linked, **target})
        git_hash = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
        return self.reply(200, {"ETag": f'"{git_hash}"'}, data)

    do_HEAD = do_GET


class Hub:
    def __init__(self, build, home):
        self.build, self.home = build, home
        self.files = {
            "config.json": b"{}",
            "tokenizer.json": b"{ }",
            "chat_template.jinja": b"hello",
            WEIGHTS: random.Random(0).randbytes(1_200_000),
            "pytorch_model.bin": b"not needed",
        }
        self.requests, self.cuts = [], []
        self.refusal, self.ranges, self.corrupt = None, True, lambda data: data

    @contextlib.contextmanager
    def origin(self):
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            yield f"http://127.0.0.1:{server.server_port}"
            server.shutdown()

    def resolve(self, model=MODEL, **env):
        """Returns whether it worked, and the folder or the error."""
        env = {
            "HF_HOME": str(self.home),
            "HF_ENDPOINT": self.url,
            "PATH": os.environ["PATH"],
            **env,
        }
        done = subprocess.run(
            [self.build / "tests/probe_hub", model], env=env, capture_output=True, text=True
        )
        self.log = done.stderr
        assert done.returncode in (0, 1) and "Sanitizer" not in self.log, self.log
        return done.returncode == 0, done.stdout.strip()

    def download(self, **env):
        ok, folder = self.resolve(**env)
        assert ok, folder
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}

    def needed(self):
        return {name: data for name, data in self.files.items() if not name.endswith(".bin")}

    def ranges_asked(self):
        return [headers["Range"] for _, path, headers in self.requests if "/storage/" in path]

    def leave_partial(self, data):
        blobs = self.home / "hub/models--owner--model/blobs"
        blobs.mkdir(parents=True)
        (blobs / f"{hashlib.sha256(self.files[WEIGHTS]).hexdigest()}.incomplete").write_bytes(data)


@pytest.fixture
def hub(build, tmp_path):
    hub = Hub(build, tmp_path)
    with hub.origin() as hub.url, hub.origin() as hub.storage:
        yield hub


def test_only_what_is_needed_goes_into_the_standard_cache(hub):
    assert hub.download() == hub.needed()
    assert WEIGHTS in hub.log
    path = hf_hub_download(MODEL, WEIGHTS, cache_dir=hub.home / "hub", local_files_only=True)
    assert Path(path).read_bytes() == hub.files[WEIGHTS]
    assert not scan_cache_dir(hub.home / "hub").warnings


def test_a_cached_model_needs_no_network(hub):
    hub.download()
    hub.requests.clear()
    assert hub.download() == hub.needed()
    assert hub.requests == []


def test_offline_names_what_is_not_cached(hub):
    ok, line = hub.resolve(HF_HUB_OFFLINE="1")
    assert not ok and "is not cached" in line and hub.requests == []


def test_shards(hub):
    hub.files["a.safetensors"] = hub.files.pop(WEIGHTS)
    hub.files["b.safetensors"] = b"second"
    index = {"weight_map": {"x": "a.safetensors", "y": "b.safetensors", "z": "a.safetensors"}}
    hub.files[WEIGHTS + ".index.json"] = json.dumps(index).encode()
    assert hub.download() == hub.needed()


def test_a_shards_name_cannot_leave_the_cache(hub):
    hub.files["../x.safetensors"] = hub.files.pop(WEIGHTS)
    hub.files[WEIGHTS + ".index.json"] = b'{"weight_map": {"x": "../x.safetensors"}}'
    ok, line = hub.resolve()
    assert not ok and "not the plain name" in line


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_connection_resumes(hub, ranges):
    hub.cuts, hub.ranges = [1000, 50_000], ranges
    assert hub.download() == hub.needed()
    assert hub.ranges_asked() == [None, "bytes=1000-", f"bytes={51_000 if ranges else 50_000}-"]


def test_an_earlier_run_is_resumed(hub):
    hub.leave_partial(hub.files[WEIGHTS][:7000])
    assert hub.download() == hub.needed()
    assert hub.ranges_asked() == ["bytes=7000-"]


def test_a_damaged_remainder_is_replaced(hub):
    hub.leave_partial(b"wrong")
    assert hub.download() == hub.needed()


def test_a_corrupt_download_never_enters_the_cache(hub):
    hub.corrupt = lambda data: data[::-1]
    ok, line = hub.resolve()
    assert not ok and f"{WEIGHTS}: the download is corrupt" in line
    assert not list(hub.home.rglob(WEIGHTS))


def test_downloads_at_once_fetch_a_file_once(hub):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: hub.download(), range(4))) == [hub.needed()] * 4
    assert hub.ranges_asked() == [None]


def test_the_token_goes_to_the_hub_alone(hub):
    (hub.home / "token").write_text("made-up\r\n")
    hub.download()
    sent = {("/storage/" in path, headers["Authorization"]) for _, path, headers in hub.requests}
    assert sent == {(False, "Bearer made-up"), (True, None)}


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [
        ((401, {}), "not found, as a folder or as a model"),
        ((403, {"X-Error-Code": "GatedRepo"}), "gated"),
        ((200, {}, b"<html>Log in to the wifi</html>"), "did not answer with a commit"),
    ],
)
def test_the_hubs_refusal_is_explained(hub, refusal, cause):
    hub.refusal = refusal
    ok, line = hub.resolve()
    assert not ok and line.startswith(MODEL) and cause in line


def test_a_model_without_safetensors_is_refused_before_any_download(hub):
    del hub.files[WEIGHTS]
    ok, line = hub.resolve()
    assert not ok and "no safetensors weights" in line and len(hub.requests) == 1


@pytest.mark.parametrize("model", ["./no/such", "a/b/c", "a/../b", "a b", ""])
def test_what_is_no_id_is_never_sent(hub, model):
    ok, line = hub.resolve(model)
    assert not ok and "no such folder" in line and hub.requests == []


@pytest.mark.slow
def test_the_real_hub(build, tmp_path, gpt2):
    command = [build / "tests/probe_hub", "openai-community/gpt2", "--skip-weights"]
    env = {**os.environ, "HF_HUB_CACHE": str(tmp_path)}
    folder = Path(subprocess.check_output(command, env=env, text=True).strip())
    assert folder.is_relative_to(tmp_path)
    assert (folder / "tokenizer.json").read_bytes() == (gpt2 / "tokenizer.json").read_bytes()
