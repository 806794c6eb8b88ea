"""--lora-dir."""

import os
import shutil

import pytest

from server.lora import (
    UPDATING,
    WEIGHTS,
    ask,
    copy,
    listed,
    load,
    pinned,
    pool,
    question,
    receive,
    send_to_wait,
    unload,
)
from server.wire import assert_refused, eventually, resident_bytes


@pytest.fixture
def folder(adapters, answers, tmp_path):
    return copy(adapters, tmp_path / "served")


def test_adapters_are_found_on_first_use(serve, folder, answers, tmp_path):
    (tmp_path / "link").symlink_to(folder)
    with serve("--lora-dir", f"{tmp_path}/link/") as server:
        assert listed(server) == []
        copy(folder / "b", folder / "team é/v3")
        (folder / "team é/latest").symlink_to("v3")
        for name in "team é/v3", "team é/latest":
            assert ask(server, name) == answers["b"]
        assert listed(server) == ["team é/v3", "team é/latest"]


def test_vllms_variable_names_the_folder(serve, folder, answers):
    env = {"VLLM_LORA_RESOLVER_CACHE_DIR": str(folder)}
    with serve("--enable-lora", env=env) as server:
        assert ask(server, "a") == answers["a"]
    with serve(env=env) as server:
        assert server.fetch("/v1/completions", question("a")).status == 404


def test_whatever_leads_outside_is_an_unknown_model(serve, folder, chat_model, tmp_path):
    outside = copy(folder / "a", tmp_path / "served-not")
    (folder / "linked").symlink_to(outside)
    (folder / "up").symlink_to("..")
    (folder / "loop").symlink_to("loop")
    (folder / "empty").mkdir()
    for name, file, target in [
        ("weights", WEIGHTS, outside / WEIGHTS),
        ("config", "adapter_config.json", outside / "adapter_config.json"),
        ("template", "chat_template.jinja", chat_model / "chat_template.jinja"),
        ("dangling", "tokenizer.json", outside / "none"),
    ]:
        link = copy(folder / "a", folder / name) / file
        link.unlink(missing_ok=True)
        link.symlink_to(target)
    os.mkfifo(copy(folder / "a", folder / "pipe") / "tokenizer.json")

    names = [
        "none",
        "../served-not",
        "a/../../served-not",
        "a/../b",
        str(outside),
        str(folder / "a"),
    ]
    names += ["/a", "a/", "./a", ".", "..", "a\0b", "linked", "up/served-not", "loop", "empty"]
    names += ["weights", "config", "template", "dangling", "pipe", f"a/{WEIGHTS}", "a" * 5000]
    with serve("--served-model-name=tiny", "--lora-dir", folder) as server:
        for name in names:
            status, answer = server.request("/v1/completions", question(name))
            shown = name.split("\0")[0][:200]
            message = f"The model `{shown}` does not exist. Try `tiny`."
            assert (status, answer["error"]["message"]) == (404, message)
        assert pool(server, "loads_total") == 0


def test_replaced_and_deleted_files_count_at_once(serve, folder, answers):
    with serve("--lora-dir", folder) as server:
        assert ask(server, "a") == ask(server, "a") == answers["a"]
        assert pool(server, "loads_total") == 1

        before = (folder / "a" / WEIGHTS).stat()
        shutil.copyfile(folder / "b" / WEIGHTS, folder / "a" / WEIGHTS)
        os.utime(folder / "a" / WEIGHTS, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert ask(server, "a") == answers["b"]

        shutil.rmtree(folder / "a")
        assert_refused(server.fetch("/v1/completions", question("a")), 404, "does not exist")
        eventually(lambda: pool(server, "resident") == 0)


def test_files_replaced_under_a_waiter_are_looked_up_again(serve, folder, answers):
    with serve("--max-cpu-loras=1", "--lora-dir", folder) as server:
        with pinned(server, "a"):
            waiters = [send_to_wait(server, name) for name in "bc"]
            copy(folder / "d", folder / "b")
            copy(folder / "d", folder / "c")
        assert [receive(waiter) for waiter in waiters] == [answers["d"]] * 2


def test_a_registered_name_comes_first(serve, folder, answers):
    with serve("--lora-dir", folder, env=UPDATING) as server:
        assert ask(server, "a") == answers["a"]
        assert unload(server, "a").status == 404
        assert load(server, "a", folder / "b").status == 200
        assert (ask(server, "a"), listed(server)) == (answers["b"], ["a"])
        assert unload(server, "a").status == 200
        assert ask(server, "a") == answers["a"]


@pytest.mark.unsanitized
def test_unknown_names_take_no_memory(serve, folder):
    def ask_many(server, numbers):
        for i in numbers:
            assert server.fetch("/tokenize", {"model": f"{i:0200}/" * 4 + "x"}).status == 404
        return resident_bytes(server)

    with serve("--lora-dir", folder) as server:
        before = ask_many(server, range(200))
        assert ask_many(server, range(200, 2200)) - before < 1 << 20
