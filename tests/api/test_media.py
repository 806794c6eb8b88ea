"""Media in requests: the ways to send them, and what is refused."""

import io
import json
import os
import random
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import openai
import pytest
from PIL import Image

import multimodal
import tiny
from cluster.processes import eventually
from media.files import ffmpeg
from media.test_fetch import Handler, serving
from media_samples import chat_body, clip, encoded, frame_list, picture, sound, url_part, user
from serving import Server

CHAT = "/v1/chat/completions"
PICTURE, SOUND = picture(90, 70), sound(1.2)
SMALL = {"min_pixels": 3136, "max_pixels": 12000}
JSON = {"Content-Type": "application/json"}
NO_PROXY = {"no_proxy": "*", "NO_PROXY": "*"}


@pytest.fixture(scope="module")
def film():
    return clip(60, 60, 9, sound=SOUND)


@pytest.fixture(scope="module")
def files(tmp_path_factory, film):
    folder = tmp_path_factory.mktemp("files")
    for name, sample in {"a photo.png": PICTURE, "note.wav": SOUND, "clip.mkv": film}.items():
        (folder / name).write_bytes(sample.data)
    return folder


@pytest.fixture(scope="module")
def mock(files):
    def serve_file(handler, name):
        handler.answer(200, (files / name).read_bytes())

    with pytest.MonkeyPatch.context() as patch, serving() as server:
        patch.setattr(Handler, "serve_file", serve_file, raising=False)
        yield server


@pytest.fixture(scope="module")
def server(build, omni_model, files):
    flags = [
        *("--allowed-local-media-path", files, "--allowed-media-domains=127.0.0.1"),
        *("--max-media-size=2M", "--limit-mm-per-prompt.video=2", "--served-model-name=omni"),
        *("--override-generation-config", json.dumps({"temperature": 0})),
        *("--mm-processor-kwargs", json.dumps({"videos_kwargs": SMALL})),
    ]
    env = {"VLLM_IMAGE_FETCH_TIMEOUT": "0.5", "VLLM_AUDIO_FETCH_TIMEOUT": "600", **NO_PROXY}
    with Server(build, omni_model, *flags, env=env) as running:
        yield running


def body_of(*parts, **fields):
    messages = [{"role": "user", "content": [*parts, {"type": "text", "text": "the fox"}]}]
    return {"messages": messages, "max_tokens": 4, "temperature": 0, "logprobs": True, **fields}


def ask(server, *parts, **fields):
    return server.post(CHAT, body_of(*parts, **fields))["choices"]


def refusal(server, *parts, **fields):
    status, answer = server.request(CHAT, body_of(*parts, **fields))
    assert 400 <= status < 500, answer
    return answer["error"]["message"]


def data_part(kind, data):
    return url_part(kind, f"data:application/octet-stream;base64,{encoded(data)}")


def png_of(width, height):
    file = io.BytesIO()
    Image.new("1", (width, height)).save(file, "PNG")
    return file.getvalue()


def test_every_way_to_send_a_file_gives_one_answer(server, files, mock, film):
    samples = {"image": (PICTURE, "a%20photo.png"), "audio": (SOUND, "note.wav")}
    for kind, (sample, name) in {**samples, "video": (film, "clip.mkv")}.items():
        url = sample.part()[f"{kind}_url"]["url"]
        parts = [
            url_part(kind, f"file://{files}/{name}"),
            url_part(kind, f"{mock.url}/file/{name}"),
            {"type": f"{kind}_url", f"{kind}_url": url},
            {f"{kind}_url": {"url": f" {url}\n", "detail": "auto"}, "uuid": "ignored"},
        ]
        for data in [url, encoded(sample.data)] if kind == "audio" else []:
            parts += [{"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}]
        assert [ask(server, part) for part in parts] == [ask(server, sample.part())] * len(parts)


def test_openais_client_streams_an_answer(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    chunks = client.chat.completions.create(model="omni", stream=True, **body_of(PICTURE.part()))
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert text == ask(server, PICTURE.part())[0]["message"]["content"]


def test_tokenize_counts_media(server):
    body = body_of(PICTURE.part(), SOUND.part(), return_token_ids=True)
    assert server.post("/tokenize", body)["tokens"] == server.post(CHAT, body)["prompt_token_ids"]


def test_a_requests_options_come_before_the_servers(server, film):
    def count(**fields):
        return server.post("/tokenize", body_of(film.part(), **fields))["count"]

    text = count() - 2 * 4
    assert count(mm_processor_kwargs={"max_pixels": 784}) == text + 2 * 1
    assert count(mm_processor_kwargs={"fps": [5.0]}) == text + 4 * 4
    assert count(mm_processor_kwargs={"fps": 5, "max_frames": 6}) == text + 3 * 4
    assert count(media_io_kwargs={"video": {"num_frames": 2}}) == text + 1 * 4
    assert count(mm_processor_kwargs={"use_audio_in_video": True}) == text + 2 * 4 + 30 + 2
    assert count(mm_processor_kwargs={"num_frames": 8, "max_frames": 6}) == text + 3 * 4


def test_fewer_frames_of_a_list(server):
    frames = frame_list(60, 60, 10)
    every_third = replace(frames, files=frames.files[::3])
    expected = ask(server, every_third.part(), mm_processor_kwargs={"fps": 0.8})
    assert ask(server, frames.part(), mm_processor_kwargs={"max_frames": 4}) == expected


@pytest.mark.parametrize("start", [0, 100])
def test_a_videos_sound_keeps_its_time(server, files, tmp_path, start):
    """A track that starts late is heard as one that starts with silence."""
    inputs = f"-i {files}/clip.mkv -itsoffset {{}} -i {files}/note.wav -map 0:v -map 1:a -c:v copy"
    late = ffmpeg(tmp_path, f"{inputs.format(0.5)} -c:a copy -output_ts_offset {start} a.mkv")
    padded = ffmpeg(tmp_path, f"{inputs.format(0)} -af adelay=500 -c:a pcm_s16le a.mkv")
    heard = {"mm_processor_kwargs": {"use_audio_in_video": True}}
    expected = ask(server, data_part("video", padded), **heard)
    assert ask(server, data_part("video", late), **heard) == expected


def test_a_silent_video_is_only_seen(server):
    part = clip(60, 60, 9).part()
    assert ask(server, part, mm_processor_kwargs={"use_audio_in_video": True}) == ask(server, part)


@pytest.mark.parametrize("kind", ["image", "audio", "video"])
def test_a_broken_file_is_named(server, film, kind):
    whole = {"image": PICTURE, "audio": SOUND, "video": film}[kind].data
    other = SOUND.data if kind != "audio" else PICTURE.data
    for data in (b"", b"<html>Not found</html>", whole[:30], other):
        message = refusal(server, PICTURE.part(), data_part(kind, data))
        assert message.startswith(f"`messages[0].content[1]` ({kind}_url): "), message


def test_damaged_files_are_answered_or_refused(server, film):
    dice = random.Random(0)
    parts = []
    for kind, sample, count in (("image", PICTURE, 30), ("audio", SOUND, 10), ("video", film, 6)):
        for _ in range(count):
            data = bytearray(sample.data)
            data[dice.randrange(dice.choice([64, 1000]))] = dice.randrange(256)
            parts.append(data_part(kind, bytes(data)))
    with ThreadPoolExecutor(8) as clients:
        statuses = clients.map(lambda part: server.request(CHAT, body_of(part))[0], parts)
    assert {200, 400} <= set(statuses) <= {200, 400, 413}


REFUSED_PARTS = {
    "no url": ({"type": "image_url", "image_url": {}}, "must have a string as its url"),
    "no data": ({"type": "input_audio", "input_audio": 3}, "must have a string as its data"),
    "a path": (url_part("image", "/photo.png"), "the URL must look like"),
    "bad base64": (url_part("image", "data:image/png;base64,@@"), "stray character"),
    "another host": (url_part("image", "http://localhost/a.png"), "--allowed-media-domains"),
    "another folder": (url_part("image", "file:///a.png"), "--allowed-local-media-path"),
    "no frames": (url_part("video", "data:video/jpeg;base64,"), "it has no frames"),
    "a bad frame": (url_part("video", "data:video/jpeg;base64,AAAA"), "frame 0: "),
    "a sliver": (data_part("image", png_of(1005, 5)), "at most 200 times the other"),
    "too many tokens": (data_part("image", png_of(3000, 3000)), "lower max_pixels"),
    "too many pixels": (data_part("image", png_of(12000, 12000)), "pixels"),
    "too many bytes": (data_part("image", bytes(13 << 20)), "larger than 2097152 bytes"),
    "too short": (sound(0.01).part(), "10 ms of sound are too short"),
    "embeddings": ({"type": "image_embeds", "image_embeds": ""}, "'image_embeds' is not supported"),
}


@pytest.mark.parametrize("name", REFUSED_PARTS)
def test_a_refused_part(server, name):
    part, cause = REFUSED_PARTS[name]
    message = refusal(server, part)
    assert message.startswith("`messages[0]") and cause in message, message


@pytest.mark.parametrize(
    ("route", "cause"),
    [("status/404", "404"), ("silence", "0.5 s"), ("drip", "0.5 s"), ("endless/200", "larger")],
)
def test_a_bad_host(server, mock, route, cause):
    message = refusal(server, url_part("image", f"{mock.url}/{route}"))
    assert message.startswith("`messages[0].content[0]` (image_url): ") and cause in message


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"mm_processor_kwargs": {"do_resize": False}}, "has the key 'do_resize'"),
        ({"mm_processor_kwargs": {"max_pixels": 0.5}}, "a whole number from 1"),
        ({"mm_processor_kwargs": {"max_pixels": 9e15, "min_pixels": 9e15}}, "it would take"),
        ({"mm_processor_kwargs": {"fps": 1, "num_frames": 2}}, "but not both"),
        ({"mm_processor_kwargs": {"videos_kwargs": {"num_frames": 2, "fps": [1]}}}, "but not both"),
        ({"mm_processor_kwargs": {"min_pixels": 9, "max_pixels": 8}}, "min_pixels above its"),
        ({"mm_processor_kwargs": {"size": 5}}, "in place of an object"),
        ({"media_io_kwargs": {"image": {"rgba_background_color": [0] * 3}}}, "has the key"),
        ({"truncate_prompt_tokens": 12}, "cannot cut a prompt with media"),
    ],
    ids=str,
)
def test_a_refused_field(server, fields, cause):
    assert cause in refusal(server, PICTURE.part(), **fields)


def test_limits_of_a_whole_request(server, film):
    assert "At most 2 video(s)" in refusal(server, *[film.part()] * 3)
    message = refusal(server, *[data_part("image", png_of(1120, 1120))] * 3)
    assert "content[2]` (image_url): it would take 1600 tokens, but only 896 are left" in message
    typed = {"type": "text", "text": "<|IMAGE|>"}
    assert "1 image part, but the prompt has 2 placeholders" in refusal(
        server, typed, PICTURE.part()
    )


def test_a_host_that_hangs_holds_up_nobody(server, mock):
    before, expected = len(mock.requests), ask(server, PICTURE.part())
    clients = [server.connect() for _ in range(130)]
    hanging = json.dumps(body_of(url_part("audio", f"{mock.url}/silence")))
    for client in clients:
        client.request("POST", CHAT, hanging, JSON)
    eventually(lambda: len(mock.requests) == before + 128)
    assert ask(server, PICTURE.part()) == expected

    def threads():
        return len(list(Path(f"/proc/{server.process.pid}/task").iterdir()))

    waiting = threads()
    for client in clients:
        client.close()
    eventually(lambda: threads() <= waiting - 128)


def test_a_tower_holds_up_only_other_media_and_stops_with_its_client(build, tmp_path):
    """The tower is so deep and the picture so large that they would take many minutes."""
    multimodal.describe_omni(
        tmp_path, vision={"depth": 1000, "fullatt_block_indexes": [*range(999)]}
    )
    slow = json.dumps(body_of(data_part("image", png_of(1680, 1680))))
    with Server(build, tmp_path, "--load-format=dummy") as server, ThreadPoolExecutor() as others:
        with closing(server.connect()) as client:
            client.request("POST", CHAT, slow, JSON)
            eventually(lambda: server.metric("tower_seconds_total", "samewise") > 0)
            heard = others.submit(ask, server, SOUND.part())
            eventually(lambda: server.metric("num_requests_waiting") == 1)
            assert ask(server, ignore_eos=True)[0]["finish_reason"] == "length"
            assert server.metric("tower_items_total", "samewise") == 0
        assert heard.result()
        assert server.metric("tower_items_total", "samewise") == 1


def test_slow_videos_leave_room_for_images(build, omni_model, film, tmp_path):
    (tmp_path / "ffprobe").write_text(f"#!/bin/sh\necho >>{tmp_path}/started\nexec sleep 600\n")
    (tmp_path / "ffprobe").chmod(0o755)
    (tmp_path / "started").touch()
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with Server(build, omni_model, env=env) as server, ExitStack() as clients:
        for _ in range(12):
            client = clients.enter_context(closing(server.connect()))
            client.request("POST", CHAT, json.dumps(body_of(film.part())), JSON)
        eventually(lambda: len((tmp_path / "started").read_text()) >= 2)
        started = len((tmp_path / "started").read_text())
        assert ask(server, PICTURE.part())
        assert started <= len((tmp_path / "started").read_text()) < 8


def test_urgent_media_do_not_undo_a_pictures_progress(build, tmp_path):
    """The picture takes many turns of the tower, and finishes before the one that comes later."""
    multimodal.describe_omni(tmp_path, vision={"depth": 200})
    flags = ["--load-format=dummy", "--scheduling-policy=priority", "--threads=1"]
    with Server(build, tmp_path, *flags) as server, ThreadPoolExecutor() as others:
        slow = others.submit(ask, server, data_part("image", png_of(672, 672)), priority=1)
        eventually(lambda: server.metric("tower_seconds_total", "samewise") > 0)
        ask(server, PICTURE.part())
        assert server.metric("tower_items_total", "samewise") == 2
        assert slow.result()


def test_by_default_no_file_and_no_private_address(build, omni_model, files, mock):
    before = len(mock.requests)
    flags = ['--limit-mm-per-prompt={"audio": 0}']
    with Server(build, omni_model, *flags, env=NO_PROXY) as server:
        assert "--allowed-local" in refusal(server, url_part("image", f"file://{files}/a.png"))
        assert "public" in refusal(server, url_part("image", f"{mock.url}/content"))
        assert "At most 0 audio(s)" in refusal(server, SOUND.part())
    assert len(mock.requests) == before
    assert "vision tower" in server.log and "audio tower" not in server.log


def test_a_model_refuses_what_it_has_no_tower_for(build, chat_model, tmp_path):
    with Server(build, chat_model) as server:
        assert "image input is not supported by this model" in refusal(server, PICTURE.part())
    with Server(build, multimodal.save_llava(tmp_path)) as server:
        assert "audio input is not supported by this model" in refusal(server, SOUND.part())
        assert "at one size" in refusal(server, PICTURE.part(), mm_processor_kwargs=SMALL)


def test_the_published_template_and_one_without_parts(build, omni_model, pytestconfig, film):
    parts = [PICTURE.part(), SOUND.part(), film.part()]
    marked = "<|vision_bos|><|IMAGE|><|vision_eos|> <|audio_bos|><|AUDIO|><|audio_eos|> "
    marked += "<|vision_bos|><|VIDEO|><|vision_eos|> the fox"
    templates = {"{{ messages[0].content }}": marked.replace(" <", "\n<").replace(" the", "\nthe")}
    if folder := pytestconfig.getoption("--templates"):
        templates[folder / "Qwen-Qwen2.5-Omni-7B.jinja"] = marked.replace("> ", ">")
    for template, expected in templates.items():
        with Server(build, omni_model, "--chat-template", template) as server:
            ids = server.post("/tokenize", body_of(*parts))["tokens"]
            once = [
                token for token, after in zip(ids, [*ids[1:], 0], strict=True) if token != after
            ]
            assert expected in server.post("/detokenize", {"tokens": once})["prompt"]


def test_chat_attaches_files(build, omni_model, files, tmp_path):
    folder = shutil.copytree(omni_model, tmp_path / "model")
    tiny.edit_json(folder / "generation_config.json", max_new_tokens=6)
    conversation, answers = [], []
    with Server(build, folder) as server:
        for turn in (user(PICTURE, "the fox"), user(SOUND, PICTURE, "and"), user("the dog")):
            conversation.append(turn)
            answer = server.post(CHAT, chat_body(conversation, temperature=0))
            conversation.append(answer["choices"][0]["message"])
            answers.append(conversation[-1]["content"] + "\n")

    command = [build / "samewise", "chat", folder, "--temperature=0", "--attach", "a photo.png"]
    lines = b"the fox\n/attach note.wav 'a photo.png'\nand\nthe dog\n/attach lost.png\n"
    done = subprocess.run(command, input=lines, capture_output=True, cwd=files, timeout=120)
    assert (done.returncode, done.stdout.decode()) == (1, "".join(answers))
    assert b"Cannot attach: lost.png" in done.stderr

    ffmpeg(tmp_path, f"-i {files}/note.wav note.webm")
    subprocess.run([*command[:-1], "note.webm"], input=b"and\n", cwd=tmp_path, check=True)


def test_a_batch_file_takes_media(build, omni_model, server, tmp_path):
    bodies = [body_of(PICTURE.part()), body_of(data_part("image", b"")), body_of(SOUND.part())]
    lines = [
        json.dumps({"custom_id": str(i), "method": "POST", "url": CHAT, "body": body})
        for i, body in enumerate(bodies)
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    command = [build / "samewise", "run-batch", omni_model, "-i", "in.jsonl", "-o", "out.jsonl"]
    subprocess.run(command, cwd=tmp_path, timeout=120)
    results = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    responses = {result["custom_id"]: result["response"] for result in results}
    assert responses["0"]["body"]["choices"] == ask(server, PICTURE.part())
    assert [responses[key]["status_code"] for key in "012"] == [200, 400, 200]


@pytest.mark.parametrize("name", ["image", "audio", "video", "video_with_sound"])
def test_an_example_runs(server, pytestconfig, name):
    script = pytestconfig.rootpath / "examples" / f"{name}.sh"
    before = server.metric("mm_cache_queries_total")
    printed = subprocess.check_output(
        script, env={**os.environ, **NO_PROXY, "SAMEWISE_URL": server.url}
    )
    assert json.loads(printed)["choices"][0]["message"]["content"]
    assert server.metric("mm_cache_queries_total") - before == 1 + name.endswith("sound")
