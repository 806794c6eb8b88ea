"""Downloads, from a mock of the Hub on loopback that sends large files on to a second origin."""

import contextlib
import fcntl
import hashlib
import http.server
import json
import os
import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir

from serving import Server

MODEL = "owner/model"
COMMIT, OTHER_COMMIT = "c0" * 20, "d1" * 20
WEIGHTS = "model.safetensors"


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, headers, body=b"", cut_at=None):
        self.send_response(status)
        for name, value in {
            "Content-Length": len(body),
            "X-Repo-Commit": COMMIT,
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut_at])

    def do_GET(self):
        hub = self.server.hub
        hub.requests.append((self.command, self.path, self.headers))
        name = self.path.split("/", 2 if self.path.startswith("/storage/") else 5)[-1]
        if hub.stall:
            return hub.stall(self)
        if hub.refusal:
            return self.reply(*hub.refusal)
        if self.path.startswith("/api/"):
            commit = hub.revisions.get(unquote(self.path.split("/", 6)[6]))
            if not commit or self.path.count("/") > 6:
                return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
            listing = {"sha": commit, "siblings": [{"rfilename": name} for name in hub.files]}
            return self.reply(200, {}, json.dumps(listing).encode())

        data = hub.files[name]
        if OTHER_COMMIT in self.path and name == "config.json":
            data = b'{"other": true}'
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
        self.revisions = {"main": COMMIT, COMMIT: COMMIT}
        self.requests, self.cuts, self.stall = [], [], None
        self.refusal, self.ranges, self.corrupt = None, True, lambda data: data

    @contextlib.contextmanager
    def origin(self):
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.01]).start()
            yield f"http://127.0.0.1:{server.server_port}"
            server.shutdown()

    def resolve(self, *members, model=MODEL, **env):
        """Returns whether it worked, and the folder or the error. A member is "NAME=VALUE"."""
        env = {
            "HF_HOME": str(self.home),
            "HF_ENDPOINT": self.url,
            "PATH": os.environ["PATH"],
            **env,
        }
        done = subprocess.run(
            [self.build / "tests/probe_hub", model, *members],
            env=env,
            capture_output=True,
            text=True,
        )
        self.log = done.stderr
        assert done.returncode in (0, 1) and "Sanitizer" not in self.log, self.log
        return done.returncode == 0, done.stdout.strip()

    def download(self, *members, **env):
        ok, folder = self.resolve(*members, **env)
        assert ok, folder
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        return {str(path.relative_to(folder)): path.read_bytes() for path in files}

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


@pytest.mark.parametrize("name", ["quantize_config.json", "quant_config.json"])
def test_an_old_config_of_quantization(hub, name):
    hub.files[name] = b"{}"
    assert hub.download() == hub.needed()


def list_modules(hub, **folders):
    prefix = "sentence_transformers.models."
    listed = [{"path": path, "type": prefix + kind} for kind, path in folders.items()]
    hub.files["modules.json"] = json.dumps(listed).encode()


def test_the_modules_of_sentence_transformers_come_and_other_exports_do_not(hub):
    list_modules(hub, Transformer="", Pooling="1_Pooling", Dense="2_Dense", Normalize="3_Normalize")
    del hub.files["tokenizer.json"]
    names = "1_Pooling/config.json", "2_Dense/config.json", f"2_Dense/{WEIGHTS}", "vocab.txt"
    hub.files |= {name: name.encode() for name in [*names, "sentence_bert_config.json"]}
    needed = hub.needed()
    hub.files |= {"onnx/model.onnx": b"spare", "2_Dense/pytorch_model.bin": b"spare"}
    assert hub.download() == needed

    hub.requests.clear()
    assert hub.download() == needed and hub.requests == []


def test_a_modules_folder_cannot_leave_the_cache(hub):
    list_modules(hub, Transformer="", Pooling="../1_Pooling")
    ok, line = hub.resolve()
    assert not ok and "not a plain name" in line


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


@pytest.mark.parametrize("sharded", [False, True])
def test_pytorch_weights_come_where_there_are_no_safetensors(hub, sharded):
    del hub.files[WEIGHTS]
    if sharded:
        hub.files["a.bin"] = hub.files.pop("pytorch_model.bin")
        hub.files["pytorch_model.bin.index.json"] = b'{"weight_map": {"x": "a.bin"}}'
    needed = dict(hub.files)
    hub.files["training_args.bin"] = b"spare"
    assert hub.download() == needed
    assert hub.download(HF_HUB_OFFLINE="1") == needed


def test_a_load_format_chooses_the_weights(hub):
    assert hub.download("load_format=pt").keys() == hub.files.keys() - {WEIGHTS}
    assert hub.download("load_format=safetensors") == hub.files


@pytest.mark.parametrize("load_format", ["auto", "safetensors"])
def test_a_model_without_weights_is_refused_before_any_download(hub, load_format):
    del hub.files[WEIGHTS]
    if load_format == "auto":
        del hub.files["pytorch_model.bin"]
    ok, line = hub.resolve(f"load_format={load_format}")
    assert not ok and "has no weights" in line and len(hub.requests) == 1


@pytest.mark.parametrize("model", ["./no/such", "a/b/c", "a/../b", "a b", ""])
def test_what_is_no_id_is_never_sent(hub, model):
    ok, line = hub.resolve(model=model)
    assert not ok and "no such folder" in line and hub.requests == []


@pytest.mark.parametrize("revision", ["v1.0", "refs/pr/7", "été#1&%2e%2e", "d1d1d1d", OTHER_COMMIT])
def test_a_revision_is_cached_beside_main(hub, revision):
    hub.revisions[revision] = OTHER_COMMIT
    other = {**hub.needed(), "config.json": b'{"other": true}'}
    assert hub.download(f"revision={revision}") == other
    assert hub.download() == hub.needed()

    hub.requests.clear()
    assert hub.download(f"revision={revision}") == other and hub.requests == []
    cached = {"cache_dir": hub.home / "hub", "local_files_only": True}
    assert OTHER_COMMIT in hf_hub_download(MODEL, "config.json", revision=revision, **cached)
    assert not scan_cache_dir(hub.home / "hub").warnings


def test_a_commit_that_came_as_main_needs_no_network(hub):
    hub.download()
    assert hub.download(f"revision={COMMIT}", HF_HUB_OFFLINE="1") == hub.needed()


@pytest.mark.parametrize(
    ("env", "cause"),
    [({}, "no such branch, tag or commit"), ({"HF_HUB_OFFLINE": "1"}, "not cached")],
)
def test_a_missing_revision_never_falls_back_on_main(hub, env, cause):
    hub.download()
    ok, line = hub.resolve("revision=v9", **env)
    assert not ok and line.startswith(f"{MODEL}: revision v9: ") and cause in line


def test_a_commit_is_never_swapped_for_another(hub):
    hub.revisions[OTHER_COMMIT] = COMMIT
    ok, line = hub.resolve(f"revision={OTHER_COMMIT}")
    assert not ok and "another commit" in line


@pytest.mark.parametrize(
    "revision",
    ["..", "../x", "a/../b", "a/./b", "/a", "a/", "a//b", "a b", "a?b", "a\r\nb", "a" * 256],
)
def test_what_is_no_revision_reaches_neither_the_hub_nor_the_disk(hub, revision):
    ok, line = hub.resolve(f"revision={revision}")
    assert not ok and "not the name of a branch" in line
    assert hub.requests == [] and not list(hub.home.iterdir())


def test_a_cache_folder_comes_before_the_environments(hub):
    env = {"HF_HUB_CACHE": str(hub.home / "unused"), "HOME": str(hub.home)}
    assert hub.download("cache_folder=~/my models", **env) == hub.needed()
    assert [path.name for path in hub.home.iterdir()] == ["my models"]
    assert hf_hub_download(MODEL, WEIGHTS, cache_dir=hub.home / "my models", local_files_only=True)


@pytest.mark.parametrize("env", [{"HF_TOKEN": "other"}, {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}])
def test_a_given_token_comes_before_the_environments(hub, env):
    hub.download("token=made-up", **env)
    sent = {("/storage/" in path, headers["Authorization"]) for _, path, headers in hub.requests}
    assert sent == {(False, "Bearer made-up"), (True, None)}


def test_a_bad_token_is_blamed_on_its_flag_and_not_shown(hub):
    hub.refusal = (401, {"X-Error-Message": "Invalid credentials in Authorization header"})
    for token in ["made-up", "made-up\r\nX: y"]:
        ok, line = hub.resolve(f"token={token}")
        assert not ok and "--hf-token" in line and "made-up" not in line + hub.log
    assert len(hub.requests) == 1


def test_empty_members_pick_the_defaults(hub):
    assert hub.download("revision=", "cache_folder=", "token=", HF_TOKEN="other") == hub.needed()
    assert hub.requests[0][2]["Authorization"] == "Bearer other" and (hub.home / "hub").is_dir()


def test_a_tokenizer_needs_no_config_or_weights(hub):
    hub.files = {name: hub.files[name] for name in ["tokenizer.json", "chat_template.jinja"]}
    assert hub.download("tokenizer_only=1") == hub.files
    hub.requests.clear()
    assert hub.download("tokenizer_only=1") == hub.files and hub.requests == []


def test_tokenizer_model_comes_only_where_there_is_no_tokenizer_json(hub):
    needed = hub.needed()
    hub.files |= {"tokenizer.model": b"pieces", "added_tokens.json": b"{}"}
    assert hub.download(f"cache_folder={hub.home}/both") == needed

    del hub.files["tokenizer.json"]
    assert hub.download() == hub.needed()
    hub.requests.clear()
    assert hub.download() == hub.needed() and hub.requests == [] and not hub.log


def test_a_missing_tokenizer_is_named_with_the_files_that_would_do(hub):
    (Path(hub.resolve()[1]) / "tokenizer.json").unlink()
    line = hub.resolve(HF_HUB_OFFLINE="1")[1]
    assert "tokenizer.json or tokenizer.model or vocab.txt is not cached" in line
    del hub.files["tokenizer.json"]
    assert "the model has no tokenizer.json or tokenizer.model" in hub.resolve()[1]


def test_a_model_is_completed_after_its_tokenizer(hub):
    hub.files["generation_config.json"] = b"{  }"
    assert hub.download("tokenizer_only=1").keys() == {"tokenizer.json", "chat_template.jinja"}
    assert hub.download() == hub.needed()


ADAPTER = {"adapter_config.json": b"{}", "adapter_model.safetensors": b"lora"}
LEFTOVERS = ["training_args.bin", "optimizer.pt", "checkpoint-5/adapter_model.bin", "config.json"]


@pytest.mark.parametrize(
    ("needed", "spare"),
    [
        (["adapter_model.safetensors"], ["adapter_model.bin"]),
        (["adapter_model.bin", "new_embeddings.bin", "tokenizer.json", "chat_template.jinja"], []),
        (["adapter_model.bin", "tokenizer.model"], []),
        (["adapter_model.bin", "tokenizer.json"], ["tokenizer.model"]),
        (["adapter_model.bin", "new_embeddings.safetensors"], ["new_embeddings.bin"]),
    ],
)
def test_an_adapter_comes_without_what_training_left(hub, needed, spare):
    needed = {name: name.encode() for name in ["adapter_config.json", *needed]}
    hub.files = {**needed, **dict.fromkeys(spare + LEFTOVERS, b"spare")}
    assert hub.download("adapter=1") == needed
    hub.requests.clear()
    assert hub.download("adapter=1") == needed and hub.requests == [] and not hub.log


@pytest.mark.parametrize("name", ADAPTER)
def test_half_an_adapter_is_refused_before_any_download(hub, name):
    hub.files |= ADAPTER
    del hub.files[name]
    ok, line = hub.resolve("adapter=1")
    assert not ok and "the adapter has no" in line and name in line and len(hub.requests) == 1


def test_a_missing_adapter_is_called_one(hub):
    hub.refusal = (401, {})
    assert "as a folder or as an adapter" in hub.resolve("adapter=1")[1]
    assert "the adapter is not cached" in hub.resolve("adapter=1", HF_HUB_OFFLINE="1")[1]


def start_download(hub):
    env = {"HF_HOME": str(hub.home), "HF_ENDPOINT": hub.url, "HF_HUB_DOWNLOAD_TIMEOUT": "600"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([hub.build / "tests/probe_hub", MODEL], env=env, **pipes)


def assert_cancels(process):
    process.terminate()
    try:
        assert "the download was cancelled" in process.communicate(timeout=30)[0]
    finally:
        process.kill()


def test_a_silent_hub_does_not_hold_up_a_cancellation(hub):
    asked = threading.Event()
    hub.stall = lambda handler: (asked.set(), handler.rfile.read())
    process = start_download(hub)
    assert asked.wait(30)
    assert_cancels(process)


def test_another_download_does_not_hold_up_a_cancellation(hub):
    locks = hub.home / "hub/.locks/models--owner--model"
    locks.mkdir(parents=True)
    with open(locks / f"{hashlib.sha256(hub.files[WEIGHTS]).hexdigest()}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = start_download(hub)
        assert "waiting for another download" in process.stderr.readline()
        assert_cancels(process)


@pytest.mark.slow
def test_the_real_hub(build, tmp_path, gpt2):
    command = [build / "tests/probe_hub", "openai-community/gpt2", "skip_weights=1"]
    env = {**os.environ, "HF_HUB_CACHE": str(tmp_path)}
    folder = Path(subprocess.check_output(command, env=env, text=True).strip())
    assert folder.is_relative_to(tmp_path)
    assert (folder / "tokenizer.json").read_bytes() == (gpt2 / "tokenizer.json").read_bytes()


def test_the_servers_flags_choose_revision_cache_token_and_tokenizer(build, hub, chat_model):
    hub.files = {name: (chat_model / name).read_bytes() for name in ("config.json", WEIGHTS)}
    hub.revisions = {"main": OTHER_COMMIT, "v1": COMMIT}
    flags = ["--revision=v1", "--download-dir", hub.home / "own", "--hf-token=sesame"]
    flags += ["--tokenizer", chat_model, "--hf-overrides.max_position_embeddings", "77"]
    env = {"HF_HOME": str(hub.home), "HF_ENDPOINT": hub.url, "no_proxy": "127.0.0.1"}
    with Server(build, MODEL, *flags, env=env) as server:
        assert server.post("/tokenize", {"prompt": "the"})["max_model_len"] == 77
    assert (hub.home / "own/models--owner--model/refs/v1").read_text() == COMMIT
    assert hub.requests[0][2]["Authorization"] == "Bearer sesame"
