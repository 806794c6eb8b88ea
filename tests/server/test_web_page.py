"""The page at /, in headless Chromium."""

import re
import shutil
from pathlib import Path

import pytest
import transformers
from playwright.sync_api import expect, sync_playwright

import encoders
import media_samples
from server.wire import LONG, await_load
from serving import Server

FILES = Path(__file__).parents[2] / "src/server/web"
HOSTILE = """<img src=x onerror="document.title='hacked'"> & </select><b>"""
SCRIPTED = f"<think>{HOSTILE}</think>{HOSTILE}\n```html\n{HOSTILE}\n```"
CHAT = "**/v1/chat/completions"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "these tests need the package chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Fails the test on any exception, and on anything that the page's policy had to block."""
    with browser.new_context() as context:
        page = context.new_page()
        faults = []
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda line: faults.append(line.text))
        yield page
    assert [fault for fault in faults if not fault.startswith("Failed to load resource")] == []


@pytest.fixture(scope="module")
def scripted_token(long_model):
    return len(transformers.AutoTokenizer.from_pretrained(long_model))


@pytest.fixture(scope="module")
def server(build, long_model, adapters, tmp_path_factory):
    """Its names are hostile, and so is the text of its `scripted_token`."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(long_model)
    tokenizer.add_tokens([SCRIPTED])
    folder = tmp_path_factory.mktemp("tokenizer")
    tokenizer.save_pretrained(folder)
    flags = ["--threads=1", "--tokenizer", folder, "--reasoning-parser=qwen3"]
    flags += ["--served-model-name", HOSTILE, "--lora-dir", adapters, "--enable-log-requests"]
    flags += ["--lora-modules", f"<i>tuned</i>={adapters / 'a'}"]
    with Server(build, long_model, *flags) as running:
        yield running


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def message(page):
    return page.get_by_role("textbox", name="Message")


def answers(page):
    return page.get_by_role("article", name="Answer")


def configure(page, settings):
    button(page, "Settings").click()
    for label, text in settings.items():
        page.get_by_label(label).fill(str(text))
    button(page, "Done").click()


def visit(page, server):
    page.goto(server.url)
    configure(page, {"Temperature": 0, "Token limit": 6})


def ask(page, text):
    """Returns the request's body, and the finished answer."""
    count = answers(page).count()
    message(page).fill(text)
    with page.expect_request(lambda request: request.method == "POST") as sent:
        message(page).press("Enter")
    answer = answers(page).nth(count)
    expect(answer).to_have_attribute("aria-busy", "false")
    return sent.value.post_data_json, answer


def add_fields(page, **fields):
    """Steers the model by fields that the page has no setting for."""
    page.route(CHAT, lambda route: route.continue_(post_data=route.request.post_data_json | fields))


def reading(page, label):
    return page.get_by_role("figure").filter(has_text=label)


def test_every_file_is_built_in_and_locked_down(server):
    for file in FILES.iterdir():
        response = server.fetch("/" if file.name == "index.html" else f"/web/{file.name}")
        assert (response.status, response.data) == (200, file.read_bytes())
        assert response.getheader("X-Content-Type-Options") == "nosniff"
        assert response.getheader("X-Frame-Options") == "DENY"
        policy = response.getheader("Content-Security-Policy")
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert not re.search(r"unsafe|http|\*", policy)


def test_a_conversation_has_its_settings_history_and_figures(page, server):
    page.goto(server.url)
    settings = {"System prompt": "Be brief.", "Temperature": 0.5, "Token limit": 6, "Seed": 7}
    configure(page, settings)
    first, answer = ask(page, "the fox")
    system = {"role": "system", "content": "Be brief."}
    assert first["messages"] == [system, {"role": "user", "content": "the fox"}]
    assert (first["temperature"], first["max_tokens"], first["seed"]) == (0.5, 6, 7)
    assert "top_p" not in first

    whole = server.post("/v1/chat/completions", first | {"stream": False, "stream_options": None})
    said = whole["choices"][0]["message"]["content"]
    assert answer.locator(".text").text_content() == said.strip("\n").rstrip(" ")
    expect(answer).to_contain_text(re.compile(r"token limit · 6 tokens · .*first token in \d"))

    second, _ = ask(page, "the dog")
    assert [each["content"] for each in second["messages"][1:]] == ["the fox", said, "the dog"]
    button(page, "New chat").click()
    expect(answers(page)).to_have_count(0)
    assert ask(page, "the fox")[0] == first


def test_names_and_output_that_look_like_html_stay_text(page, server, scripted_token):
    visit(page, server)
    add_fields(page, allowed_token_ids=[scripted_token], max_tokens=1)
    expect(page.get_by_role("option")).to_contain_text([HOSTILE, "<i>tuned</i>"])
    _, answer = ask(page, HOSTILE)
    for part in ".author", ".reasoning p", ".text p:first-child", ".text pre":
        expect(answer.locator(part)).to_have_text(HOSTILE)
    expect(page.get_by_role("article", name="You")).to_have_text(HOSTILE)

    page.get_by_label("Model or adapter").select_option(label="Another adapter…")
    page.get_by_label("Adapter's name").fill(HOSTILE + "?")
    expect(ask(page, "hello")[1].get_by_role("alert")).to_contain_text("<img src=x")
    assert page.locator("img[src=x], b, i").count() == 0 and page.title() == "samewise"


def test_an_adapter_is_picked_or_typed(page, server):
    visit(page, server)
    picker = page.get_by_label("Model or adapter")
    picker.select_option("<i>tuned</i>")
    assert ask(page, "hello")[0]["model"] == "<i>tuned</i>"

    picker.select_option(label="Another adapter…")
    message(page).fill("again")
    button(page, "Send").click()
    expect(page.get_by_label("Adapter's name")).to_be_focused()
    page.get_by_label("Adapter's name").fill("missing")
    _, answer = ask(page, "again")
    expect(answer.get_by_role("alert")).to_contain_text(re.compile("missing.*HTTP 404"))
    expect(message(page)).to_have_value("again")

    page.get_by_label("Adapter's name").fill("b")
    body, answer = ask(page, "again")
    assert body["model"] == "b" and len(body["messages"]) == 3
    expect(answer).to_contain_text("6 tokens")
    expect(page.get_by_role("option", name="b", exact=True)).to_have_count(1)


def test_an_answer_streams_shows_in_the_charts_and_stops(page, server):
    visit(page, server)
    add_fields(page, max_tokens=LONG, ignore_eos=True, allowed_token_ids=[80])
    message(page).fill("go on")
    button(page, "Send").click()
    expect(answers(page).locator(".text")).not_to_be_empty()
    expect(reading(page, "Running").locator(".value")).to_have_text("1")
    for label in "Generated", "Between tokens", "In use":
        expect(reading(page, label)).to_contain_text("peak")
        assert reading(page, label).locator("path").bounding_box()["height"] > 10

    button(page, "Stop").click()
    expect(answers(page)).to_contain_text(re.compile(r"Stopped · \d+ tokens · [\d,.]+ tokens/s"))
    await_load(server, 0, 0)
    expect(reading(page, "Running").locator(".value")).to_have_text("0")


def test_a_hidden_tab_does_not_poll_and_polls_are_not_logged(page, server):
    def set_hidden(is_hidden):
        script = """(value) => {
            Object.defineProperty(document, "hidden", {value, configurable: true});
            document.dispatchEvent(new Event("visibilitychange"));
        }"""
        page.evaluate(script, is_hidden)

    page.goto(server.url)
    expect(reading(page, "Waiting").locator(".value")).to_have_text("0")
    set_hidden(True)
    page.wait_for_timeout(300)
    polls = []
    page.on("request", lambda request: polls.append(request.url))
    page.wait_for_timeout(2200)
    assert polls == []
    with page.expect_request("**/metrics"):
        set_hidden(False)
    assert "GET /web/about 200" in server.log and "/metrics 200" not in server.log


def test_a_key_a_prefix_and_a_keyboard_alone(page, serve):
    def tab_to(target):
        for _ in range(12):
            if target.evaluate("(element) => element === document.activeElement"):
                return
            page.keyboard.press("Tab")
        raise AssertionError("Tab does not reach it")

    def enter(text):
        page.keyboard.type(text)
        page.keyboard.press("Enter")

    with serve("--api-key=sésame", "--root-path=/llm") as server:
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        page.goto(server.url + "/llm")
        expect(page.get_by_label("API key")).to_be_focused()
        enter("wrong")
        expect(page.get_by_role("alert")).to_have_text("The server refused that key.")
        page.keyboard.press("Escape")
        expect(page.get_by_text("Unauthorized (HTTP 401)")).to_be_visible()
        expect(button(page, "Try again")).to_be_focused()
        page.keyboard.press("Enter")
        expect(page.get_by_label("API key")).to_be_focused()
        enter("sésame")
        expect(message(page)).to_be_focused()

        page.reload()
        expect(message(page)).to_be_focused()
        tab_to(button(page, "Settings"))
        page.keyboard.press("Enter")
        tab_to(page.get_by_label("Seed"))
        enter("3")
        expect(button(page, "Settings")).to_be_focused()

        add_fields(page, max_tokens=LONG, ignore_eos=True, allowed_token_ids=[80])
        tab_to(message(page))
        page.keyboard.type("two")
        page.keyboard.press("Shift+Enter")
        enter("lines")
        assert page.locator(".question .text").text_content() == "two\nlines"
        expect(answers(page).locator(".text")).not_to_be_empty()
        page.keyboard.press("Escape")
        expect(answers(page)).to_contain_text("Stopped")
    assert all(url.startswith(server.url + "/llm") for url in urls)

    expect(page.get_by_role("status")).to_have_text("No answer from /metrics")
    page.unroute(CHAT)
    expect(ask(page, "anyone?")[1].get_by_role("alert")).to_contain_text("cannot be reached")


def test_behind_a_proxy_that_takes_its_prefix_off(page, server):
    def forward(route):
        path = route.request.url.removeprefix(server.url + "/team/llm")
        assert path.startswith("/")
        route.fulfill(response=route.fetch(url=server.url + path))

    page.route("**/*", forward)
    page.goto(server.url + "/team/llm/")
    configure(page, {"Temperature": 0, "Token limit": 2})
    expect(ask(page, "hello")[1]).to_contain_text("2 tokens")
    expect(reading(page, "Waiting").locator(".value")).to_have_text("0")
    page.unroute_all(behavior="ignoreErrors")


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ({"status": 502, "body": "<h1>nginx</h1>"}, "Bad Gateway (HTTP 502)"),
        ({"body": 'data: {"choices": []}\n\n'}, "The connection was lost before the answer ended."),
        ({"body": 'data: {"error": {"message": "Lost a rank."}}\r\n\r\n'}, "Lost a rank."),
    ],
)
def test_a_failure_on_the_way_is_shown(page, server, response, cause):
    page.route(CHAT, lambda route: route.fulfill(**response))
    page.goto(server.url)
    expect(ask(page, "hello")[1].get_by_role("alert")).to_have_text(cause)


def test_a_phone_in_the_dark(page, server):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    page.set_viewport_size({"width": 320, "height": 600})
    visit(page, server)
    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light

    page.get_by_label("Model or adapter").select_option(label="Another adapter…")
    page.get_by_label("Adapter's name").fill("x" * 200)
    ask(page, "y" * 200)
    expect(answers(page).get_by_text("HTTP 404")).to_be_in_viewport(ratio=0.2)
    for part in page.locator("button:visible, select, input:visible, article p:visible").all():
        box = part.bounding_box()
        assert box["x"] >= 0 and box["x"] + box["width"] <= 320 and box["width"] >= 36

    expect(reading(page, "Generated")).to_be_hidden()
    button(page, "Activity").click()
    expect(reading(page, "Generated")).to_be_in_viewport()


def hand_over(page, event, name, mime_type, data):
    """Pastes or drops a file."""
    script = """(target, [event, name, type, bytes]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([new Uint8Array(bytes)], name, {type}));
        const init = {clipboardData: transfer, dataTransfer: transfer, bubbles: true};
        target.dispatchEvent(new (event === "paste" ? ClipboardEvent : DragEvent)(event, init));
    }"""
    message(page).evaluate(script, [event, name, mime_type, list(data)])


def test_attachments_are_picked_pasted_and_dropped(page, build, omni_model):
    png = media_samples.picture(56, 56).data
    flags = ["--threads=1", "--max-body-size=1M", "--mm-processor-kwargs.max_pixels=3136"]
    with Server(build, omni_model, *flags, "--mm-processor-kwargs.min_pixels=784") as server:
        visit(page, server)
        with page.expect_file_chooser() as chooser:
            button(page, "Attach files").click()
        files = {"<b>.png": png, "unwanted.png": png, "huge.png": bytes(1 << 20)}
        chooser.value.set_files(
            [{"name": name, "mimeType": "image/png", "buffer": files[name]} for name in files]
        )
        expect(page.get_by_role("alert")).to_contain_text(re.compile("huge.png.*--max-body-size"))
        button(page, "Remove unwanted.png").click()

        listed = page.get_by_role("list", name="Attachments").locator(".name")
        hand_over(page, "paste", "a.wav", "audio/wav", media_samples.sound(0.3).data)
        expect(listed).to_have_count(2)
        hand_over(page, "drop", "a.mkv", "video/x-matroska", media_samples.clip(56, 56, 4).data)
        expect(listed).to_have_text(["<b>.png", "a.wav", "a.mkv"])

        body, answer = ask(page, "what is this")
        kinds = [part["type"] for part in body["messages"][0]["content"]]
        assert kinds == ["image_url", "audio_url", "video_url", "text"]
        expect(answer).to_contain_text("first token")
        assert server.metric("tower_items_total", "samewise") == 3
        expect(page.locator(".question img:visible")).to_have_js_property("naturalWidth", 56)


def test_only_what_the_model_takes_is_offered(page, server, build, omni_model):
    page.goto(server.url)
    hand_over(page, "drop", "a.png", "image/png", b"")
    expect(page.get_by_role("alert")).to_contain_text("this model takes only text.")
    expect(button(page, "Attach files")).to_be_hidden()

    with Server(build, omni_model, "--threads=1", "--limit-mm-per-prompt.video=0") as limited:
        page.goto(limited.url)
        expect(page.locator("input[type=file]")).to_have_attribute("accept", "image/*,audio/*")


def test_a_model_with_no_template_continues_text(page, build, chat_model, tmp_path):
    shutil.copytree(chat_model, tmp_path, dirs_exist_ok=True)
    (tmp_path / "chat_template.jinja").unlink()
    with Server(build, tmp_path, "--threads=1") as server:
        visit(page, server)
        expect(page.get_by_text("no chat template")).to_be_visible()
        body, answer = ask(page, "the quick")
        assert body["prompt"] == "the quick"
        expect(answer).to_contain_text("6 tokens")


def test_models_that_do_not_generate(page, build, tmp_path):
    encoders.save(tmp_path / "embedder", "bert")
    with Server(build, tmp_path / "embedder", "--threads=1") as server:
        page.goto(server.url)
        expect(reading(page, "Inputs").locator(".value")).to_have_text("0")
        _, answer = ask(page, "abc")
        vector = server.post("/v1/embeddings", {"input": "abc"})["data"][0]["embedding"]
        expect(answer).to_contain_text(f"A vector of {len(vector)} values [{vector[0]:.4f},")
        expect(reading(page, "Whole request")).to_contain_text("peak")

    encoders.save(tmp_path / "classifier", "bert", "sequences")
    with Server(build, tmp_path / "classifier", "--threads=1") as server:
        page.goto(server.url)
        label = server.post("/classify", {"input": "abc"})["data"][0]["label"]
        expect(ask(page, "abc")[1]).to_contain_text(label)


def test_a_server_with_no_tokenizer_still_has_charts(page, serve):
    with serve("--skip-tokenizer-init") as server:
        page.goto(server.url)
        expect(reading(page, "Waiting").locator(".value")).to_have_text("0")
        expect(page.get_by_text("--skip-tokenizer-init")).to_be_visible()
        expect(message(page)).to_be_hidden()
