"""--api-key."""

import os

import openai
import pytest

from server.wire import PROMPT, failed_start, head, read_response

GUARDED = [
    "/v1/models",
    "/v1/completions",
    "/tokenize",
    "/version",
    "/load",
    "/is_sleeping",
    "/v1/embeddings",
    "/nothing",
    "/web/about",
    "/web/",
    "/health/",
    "/health/../version",
    "//health",
    "/%68ealth",
]


def status_with(server, authorization):
    return server.fetch("/version", headers={"Authorization": authorization}).status


def test_every_route_is_guarded_but_the_open_ones(serve):
    with serve("--api-key=sesame") as server:
        for path in GUARDED:
            for method in "GET", "POST", "OPTIONS":
                answer = server.request(path, PROMPT, method=method)
                assert answer == (401, {"error": "Unauthorized"}), (method, path)
        assert server.fetch("/version").getheader("WWW-Authenticate") == "Bearer"
        for path in "/health", "/ping", "/metrics", "/", "/web/main.js":
            assert server.fetch(path).status == 200


def test_only_a_whole_key_passes_and_none_is_logged(serve):
    flags = "--api-key", "sesame", "open door", "--enable-log-requests"
    with serve(*flags, env={"VLLM_API_KEY": "unused"}) as server:
        for right in "Bearer sesame", "bearer sesame", "Bearer open door":
            assert status_with(server, right) == 200
        for wrong in "sesam", "sesame2", "SESAME", "unused", "":
            assert status_with(server, f"Bearer {wrong}") == 401
        for wrong in "sesame", "Basic sesame", "Bearersesame":
            assert status_with(server, wrong) == 401
        assert server.fetch("/version?key=sesame").status == 401
    assert "GET /version 401" in server.log
    assert "sesam" not in server.log.lower()


def test_the_key_may_come_from_the_environment_with_a_files_last_newline(serve):
    with (
        serve("--served-model-name=tiny", env={"VLLM_API_KEY": "sesame\r\n"}) as server,
        openai.OpenAI(base_url=server.url + "/v1", api_key="sesame") as client,
    ):
        assert client.completions.create(model="tiny", **PROMPT).choices
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="other").models.list()


def test_a_strangers_large_body_is_refused_unread(serve):
    with serve("--api-key=sesame") as server:
        for path, status in ("/tokenize", 401), ("/ping", 413):
            with server.socket() as connection:
                connection.sendall(head(path, "Content-Length: 1000000"))
                assert read_response(connection).status == status


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        (["--api-key", "sesame", ""], {}, "is empty"),
        (["--api-key= "], {}, "is empty"),
        ([], {"VLLM_API_KEY": ""}, "is empty"),
        ([], {"VLLM_API_KEY": "sesame\nsecond"}, "holds a line break"),
    ],
)
def test_a_key_that_cannot_be_sent_stops_the_start(build, chat_model, flags, env, cause):
    printed = failed_start(build, chat_model, *flags, env={**os.environ, **env})
    assert f"--api-key or VLLM_API_KEY {cause}" in printed
    assert "sesame" not in printed
