"""`samewise run-batch`."""

import json
import os
import pty
import resource
import signal
import subprocess
import time

import pytest


def request(custom_id, url="/v1/completions", **body):
    body = {"prompt": f"the {custom_id}", "max_tokens": 4, "temperature": 0} | body
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": body})


def requests(count):
    return [request(f"r{i}") for i in range(count)]


def read(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def choices(results):
    answers = [result for result in results if result["error"] is None]
    by_id = {answer["custom_id"]: answer["response"]["body"]["choices"] for answer in answers}
    assert len(by_id) == len(answers)
    return by_id


class Batch:
    def __init__(self, build, model, folder):
        self.input, self.output = folder / "in.jsonl", folder / "out.jsonl"
        self.command = [build / "samewise", "run-batch", "--model", model, "--threads=1"]
        self.command += ["--served-model-name", "tiny", "-i", self.input, "-o", self.output]

    def run(self, lines, *flags, status=0, **options):
        """Returns the log. `lines` may also be the file's bytes."""
        data = lines if isinstance(lines, bytes) else "".join(f"{x}\n" for x in lines).encode()
        self.input.write_bytes(data)
        command = [*self.command, *flags]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
        assert result.returncode == status, result.stderr
        return result.stderr

    def start_on_pipe(self, lines):
        """Returns once the lines have their results, while the run waits for more."""
        process = subprocess.Popen([*self.command, "-i", "-"], stdin=subprocess.PIPE, text=True)
        print(*lines, sep="\n", file=process.stdin, flush=True)
        deadline = time.monotonic() + 60
        while not self.output.exists() or self.output.read_bytes().count(b"\n") < len(lines):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.01)
        return process


@pytest.fixture
def batch(build, chat_model, tmp_path):
    return Batch(build, chat_model, tmp_path)


def test_results_have_vllms_form_and_the_servers_answers(batch, server):
    messages = [{"role": "user", "content": "héllo\n"}]
    lines = [
        request('chat \u2028"\0', "/v1/chat/completions", messages=messages, model="tiny"),
        request("drawn", temperature=0.7, seed=2**62 + 1, logprobs=2),
    ]
    batch.run(lines)
    results = {result["custom_id"]: result for result in read(batch.output)}
    assert len(results) == len(lines)
    for line in map(json.loads, lines):
        result = results[line["custom_id"]]
        assert list(result) == ["id", "custom_id", "response", "error"]
        assert list(result["response"]) == ["status_code", "request_id", "body"]
        assert (result["response"]["status_code"], result["error"]) == (200, None)
        expected = server.post(line["url"], line["body"])
        assert result["response"]["body"]["choices"] == expected["choices"]


def test_a_bad_line_gets_an_error_and_the_rest_go_on(batch):
    cases = [
        ('{"custom_id": "a', None, 400, "not valid JSON at column"),
        (request("a", top_p=float("nan")), "a", 400, "not valid JSON at column"),
        ("[]", None, 400, "one JSON object"),
        ('{"url": "/v1/completions", "body": {}}', None, 400, "`custom_id` is missing"),
        (request(7), None, 400, "`custom_id` must be a string"),
        (request("first"), None, 400, '"first" is already used on line 1'),
        (request("b", "/v1/nothing"), "b", 400, "/v1/nothing is not supported"),
        (request("c").replace("POST", "GET"), "c", 400, "must be POST"),
        (request("d", stream=True), "d", 400, "`stream` must be false"),
        (request("e", temperature=9), "e", 400, "`temperature`"),
        (request("f", model="other"), "f", 404, "other"),
        ('{"custom_id": "g", "url": "/v1/completions"}', "g", 400, "`body` must be"),
        (request("h", prompt="x" * 2**24), None, 413, "--max-body-size"),
    ]
    log = batch.run([request("first"), "", *(case[0] for case in cases), request("last")])
    assert f"{len(cases)} failed" in log

    results = read(batch.output)
    assert set(choices(results)) == {"first", "last"}
    failures = [result for result in results if result["error"]]
    for number, (failure, case) in enumerate(zip(failures, cases, strict=True), 3):
        message = failure["error"]["error"]["message"]
        assert message.startswith(f"line {number}: ") and case[3] in message
        assert (failure["custom_id"], failure["response"]["status_code"]) == case[1:3]


def test_a_request_that_fails_while_it_runs_gets_an_error_too(batch):
    stuck = request("stuck", allowed_token_ids=[90], bad_words=["xxx"])
    batch.run([stuck, request("twins", n=2, temperature=1)])
    results = read(batch.output)
    (error,) = (result["error"]["error"] for result in results if result["error"])
    assert error["message"].startswith("line 1: No token is left")
    assert len(choices(results)["twins"]) == 2


def test_a_resumed_run_draws_what_an_unbroken_one_does(batch):
    lines = [request(f"r{i}", prompt="the", temperature=1, max_tokens=12) for i in range(20)]
    batch.run(lines, "--seed=0")
    unbroken = choices(read(batch.output))
    assert len({answer[0]["text"] for answer in unbroken.values()}) == len(lines)

    batch.output.write_bytes(b"".join(batch.output.read_bytes().splitlines(keepends=True)[:7]))
    batch.run(lines, "--seed=0", "--resume", "--port=8000")
    assert choices(read(batch.output)) == unbroken


def test_a_file_from_notepad_with_more_lines_than_run_at_once(batch):
    lines = requests(1200)
    batch.run(lines)
    plain = choices(read(batch.output))
    assert len(plain) == len(lines)
    batch.run("\r\n \r\n".join(lines).encode("utf-8-sig"))
    assert choices(read(batch.output)) == plain


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_an_interrupted_run_loses_nothing_and_resumes(batch, stop, status):
    lines = requests(6)
    with batch.start_on_pipe(lines[:3]) as process:
        assert "being written by another run" in batch.run(lines, status=1)
        process.send_signal(stop)
        assert process.wait(timeout=60) == status

    done = batch.output.read_bytes()
    batch.run(lines, "--resume")
    assert batch.output.read_bytes().startswith(done)
    assert len(choices(read(batch.output))) == len(read(batch.output)) == len(lines)


def test_resuming_tries_failures_again_and_drops_a_line_cut_short(batch):
    batch.run([request("a"), request("b", temperature=9)], "--resume")
    answer = next(result for result in read(batch.output) if not result["error"])
    with batch.output.open("a") as output:
        output.write('{"id":"vllm-01')

    batch.run([request("a"), request("b")], "--resume")
    results = read(batch.output)
    assert len(results) == 2 and results[0] == answer and set(choices(results)) == {"a", "b"}
    assert sorted(batch.output.parent.iterdir()) == [batch.input, batch.output]


def test_resuming_refuses_the_output_of_something_else(batch):
    batch.run([request("a")])
    earlier = batch.output.read_bytes()
    assert "another request" in batch.run([request("a", prompt="new")], "--resume", status=1)
    assert "another model" in batch.run(
        [request("a")], "--resume", "--served-model-name=x", status=1
    )
    assert batch.output.read_bytes() == earlier

    batch.output.write_text("my notes")
    assert "line 1 of" in batch.run([request("a")], "--resume", status=1)
    assert batch.output.read_text() == "my notes"


def test_an_earlier_output_is_kept_unless_the_user_says_otherwise(batch):
    folder = batch.output.parent
    batch.run([request("a")])
    assert "is kept as" in batch.run([request("b")])
    batch.run([request("c")])
    batch.run([request("d")], "--overwrite")
    kept = {path.name: list(choices(read(path))) for path in folder.glob("out*")}
    assert kept == {"out.jsonl.1": ["a"], "out.jsonl.2": ["b"], "out.jsonl": ["d"]}


def test_a_run_that_cannot_start_changes_no_file(batch):
    lines, folder = requests(1), batch.output.parent
    batch.run(lines, "--model", folder, status=1)
    assert not batch.output.exists()

    batch.output.write_text("earlier")
    batch.run(lines, "--overwrite", "--model", folder, status=1)
    assert "No such file" in batch.run(lines, "--overwrite", "-i", folder / "missing", status=1)
    assert "Is a directory" in batch.run(lines, "--overwrite", "-i", folder, status=1)
    assert "UTF-16" in batch.run(lines[0].encode("utf-16"), "--overwrite", status=1)
    assert batch.output.read_text() == "earlier"

    (folder / "link").hardlink_to(batch.input)
    assert "is the input" in batch.run(lines, "--overwrite", "-o", folder / "link", status=1)
    assert batch.input.read_text().splitlines() == lines


def test_a_full_disk_is_reported_and_leaves_whole_lines(batch):
    assert "No space left on device" in batch.run(requests(2), "-o", "/dev/full", status=1)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    assert "File too large" in batch.run(requests(20), status=1, preexec_fn=limit)
    assert 0 < len(choices(read(batch.output))) < 20


def test_progress_is_a_bar_only_on_a_terminal(batch):
    log = batch.run(requests(3))
    assert "3 of 3 requests" in log and "\033" not in log

    screen, terminal = pty.openpty()
    subprocess.run(batch.command, stderr=terminal, check=True, timeout=120)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as reader:
        while b"3 of 3" not in shown:
            shown += reader.read(4096)
    assert b"\r[" + b"#" * 20 + b"] 3 of 3 requests" in shown
