"""`samewise chat`, from a pipe and on a terminal."""

import os
import pty
import select
import shutil
import subprocess
import termios
import time

import pytest

import tiny
from serving import Server


@pytest.fixture(scope="module")
def brief_model(chat_model, tmp_path_factory):
    folder = shutil.copytree(chat_model, tmp_path_factory.mktemp("brief"), dirs_exist_ok=True)
    tiny.edit_json(folder / "generation_config.json", max_new_tokens=12)
    return folder


def chat(build, model, lines, *flags):
    command = [build / "samewise", "chat", model, "--temperature=0", *flags]
    return subprocess.run(command, input=lines, capture_output=True, timeout=120)


def test_each_line_is_a_turn_with_the_servers_answer(build, brief_model):
    messages = [{"role": "system", "content": "Be brief."}]
    answers = []
    with Server(build, brief_model) as server:
        for line in ("the fox", "and the dog?"):
            messages.append({"role": "user", "content": line})
            answer = server.post("/v1/chat/completions", {"messages": messages, "temperature": 0})
            messages.append(answer["choices"][0]["message"])
            answers.append(messages[-1]["content"] + "\n")

    lines = b"the fox\r\nand the dog?\n/clear\nthe fox"
    done = chat(build, brief_model, lines, "--system-prompt", "Be brief.")
    assert (done.returncode, done.stdout.decode()) == (0, answers[0] + answers[1] + answers[0])


def test_a_model_without_a_template_is_refused(build, brief_model, tmp_path):
    shutil.copytree(brief_model, tmp_path, dirs_exist_ok=True)
    (tmp_path / "chat_template.jinja").unlink()
    done = chat(build, tmp_path, b"hello\n")
    assert done.returncode == 1
    assert b"has no chat template" in done.stderr


def test_on_a_terminal_a_failed_turn_can_be_tried_again(build, brief_model):
    ours, theirs = pty.openpty()
    command = [build / "samewise", "chat", brief_model, "--temperature=0", "--max-model-len=60"]
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)

    def await_prompt_after(text):
        seen = b""
        while text not in seen or not seen.endswith(b"> "):
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 4096)

        # The editor prints its prompt just before it takes the keyboard over.
        deadline = time.monotonic() + 60
        while termios.tcgetattr(theirs)[3] & termios.ICANON:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    try:
        await_prompt_after(b"Ctrl-D leaves")
        os.write(ours, b"#" * 70 + b"\n")
        await_prompt_after(b"too many for the model's context of 60")
        os.write(ours, b"the fox\n")
        await_prompt_after(b"cut off")
        os.write(ours, b"\x04")
        assert process.wait(timeout=60) == 0
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
