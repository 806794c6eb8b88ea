"""Which web pages may call."""

import pytest

from server.wire import PROMPT, assert_refused, failed_start

PAGE = "https://app.example:8443"
ALLOW_ORIGIN = "Access-Control-Allow-Origin"


def preflight(server, origin=PAGE, method="POST", headers="authorization,content-type"):
    asked = {
        "Origin": origin,
        "Access-Control-Request-Method": method,
        "Access-Control-Request-Headers": headers,
    }
    return server.fetch("/v1/completions", method="OPTIONS", headers=asked)


def test_no_page_may_call_by_default(server):
    assert_refused(preflight(server), 400, "--allowed-origins")
    assert server.fetch("/v1/models", headers={"Origin": PAGE}).getheader(ALLOW_ORIGIN) is None


@pytest.mark.parametrize(
    "origins",
    [[f'["http://other", "{PAGE}"]'], ["http://other", PAGE + "/"], [f"http://other,{PAGE}"]],
    ids=["json", "plain", "commas"],
)
def test_listed_origins_pass_the_preflight_without_a_key(serve, origins):
    with serve("--api-key=sesame", "--allowed-origins", *origins) as server:
        allowed = preflight(server)
        assert (allowed.status, allowed.getheader(ALLOW_ORIGIN)) == (200, PAGE)
        assert allowed.getheader("Access-Control-Allow-Methods") == "POST"
        assert allowed.getheader("Access-Control-Allow-Headers") == "authorization,content-type"
        assert allowed.getheader("Access-Control-Allow-Credentials") is None
        assert allowed.getheader("Vary") == "Origin"

        for origin in PAGE + "0", PAGE[:-1], "null", "*", f"{PAGE},{PAGE}":
            refused = preflight(server, origin)
            assert (refused.status, refused.getheader(ALLOW_ORIGIN)) == (400, None)


def test_a_preflights_headers_open_nothing_else(serve):
    with serve("--api-key=sesame", "--allowed-origins=*") as server:
        headers = {"Origin": PAGE, "Access-Control-Request-Method": "GET"}
        assert server.fetch("/v1/models", headers=headers).status == 401
        assert server.fetch("/v1/models", method="OPTIONS", headers=headers).data == b""


def test_answers_streams_and_errors_are_all_labelled(serve):
    with serve("--allowed-origins", '["*"]', "--api-key=sesame", "--max-body-size=1k") as server:
        for status, body, key in [
            (200, PROMPT, "sesame"),
            (200, {**PROMPT, "stream": True}, "sesame"),
            (400, b"{", "sesame"),
            (401, PROMPT, "other"),
            (413, b" " * 100_000, "sesame"),
        ]:
            headers = {"Origin": PAGE, "Authorization": f"Bearer {key}"}
            response = server.fetch("/v1/completions", body, headers=headers)
            assert (response.status, response.getheader(ALLOW_ORIGIN)) == (status, "*")


def test_with_credentials_the_origin_is_named(serve):
    with serve("--allowed-origins=*", "--allow-credentials") as server:
        for response in preflight(server), server.fetch("/health", headers={"Origin": PAGE}):
            assert response.getheader(ALLOW_ORIGIN) == PAGE
            assert response.getheader("Access-Control-Allow-Credentials") == "true"


def test_methods_and_headers_can_be_narrowed(serve):
    flags = '--allowed-methods=["POST"]', "--allowed-headers=Authorization"
    with serve("--allowed-origins=*", *flags) as server:
        assert preflight(server).status == 200
        assert_refused(preflight(server, method="PUT"), 400, "--allowed-methods")
        assert_refused(preflight(server, headers="authorization, x-a"), 400, "--allowed-headers")


@pytest.mark.parametrize("value", ["[*]", "[1]", "example.com", "http://a/page", "https://*.a"])
def test_what_could_never_match_stops_the_start(build, chat_model, value):
    printed = failed_start(build, chat_model, "--allowed-origins", value)
    assert f"--allowed-origins: {value} is " in printed
