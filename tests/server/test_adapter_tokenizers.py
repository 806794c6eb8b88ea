"""Adapters that bring a tokenizer or a chat template."""

import json
import shutil
import subprocess

import pytest
import transformers

import tiny
from server.lora import ask, copy, pool, question, save_adapter
from server.wire import assert_refused
from text.tokenizer import pieces

MESSAGES = [{"role": "user", "content": "the fox"}]
ADDED = [f"<new{i}>" for i in range(60)]
TEXT = "the <new59> dog"
TEMPLATE = "{{ bos_token }}{{ messages[0].content }}<new0>{{ eos_token }}"


@pytest.fixture(scope="module")
def own(chat_model):
    tokenizer = transformers.AutoTokenizer.from_pretrained(chat_model)
    tokenizer.add_tokens(ADDED)
    tokenizer.add_special_tokens({"eos_token": "<end>"})
    tokenizer.chat_template = TEMPLATE
    assert tokenizer.convert_tokens_to_ids("<new59>") >= tiny.VOCAB
    return tokenizer


@pytest.fixture(scope="module")
def folder(chat_model, adapters, own, tmp_path_factory):
    folder = copy(adapters, tmp_path_factory.mktemp("tokenizers"))
    own.save_pretrained(save_adapter(chat_model, folder / "own", 5, vocab=len(own)))
    return folder


@pytest.fixture
def server(serve, folder):
    with serve("--served-model-name=tiny", "--lora-dir", folder) as running:
        yield running


def tokens(server, model, **fields):
    return server.post("/tokenize", {"model": model, **fields})["tokens"]


def rendered(server, model):
    ids = tokens(server, model, messages=MESSAGES)
    return server.post("/detokenize", {"model": model, "tokens": ids})["prompt"]


def test_added_tokens_are_the_adapters_alone(server, own, chat_model):
    base = transformers.AutoTokenizer.from_pretrained(chat_model)
    assert tokens(server, "own", prompt=TEXT) == own.encode(TEXT)
    assert (
        tokens(server, "a", prompt=TEXT) == tokens(server, "tiny", prompt=TEXT) == base.encode(TEXT)
    )

    new = own.convert_tokens_to_ids("<new59>")
    for fields in {"allowed_token_ids": [new]}, {"logit_bias": {new: 100}}, {"prompt": [new]}:
        answer = server.post("/v1/completions", question("own", **fields, echo=True))
        assert "<new59>" in answer["choices"][0]["text"]
        for other in "a", "tiny":
            assert server.fetch("/v1/completions", question(other, **fields)).status == 400
    assert_refused(
        server.fetch("/v1/completions", question("own", prompt=[len(own)])), 400, "vocab"
    )


def test_its_end_token_joins_the_models(server, own):
    for token in own.eos_token_id, 2:
        body = question("own", allowed_token_ids=[token], ignore_eos=False)
        answer = server.post("/v1/completions", body)
        assert answer["choices"][0]["finish_reason"] == "stop"
        assert answer["usage"]["completion_tokens"] == 1


def test_which_template_counts(server, serve, folder, own):
    of_model = rendered(server, "tiny")
    assert rendered(server, "own") == own.apply_chat_template(MESSAGES, tokenize=False) != of_model

    (copy(folder / "own", folder / "no-template") / "chat_template.jinja").unlink()
    assert rendered(server, "no-template") == of_model.replace("</s>", "<end>")

    (copy(folder / "a", folder / "only-template") / "chat_template.jinja").write_text(TEMPLATE)
    assert rendered(server, "only-template") == "<s>the fox<new0></s>"

    given = "{{ messages[0].role }}{{ eos_token }}"
    with serve("--lora-dir", folder, "--chat-template", given) as overruled:
        assert rendered(overruled, "own") == "user<end>"


def test_equal_tokenizers_are_kept_once(server, folder, own, chat_model):
    def growth(name):
        before = pool(server, "resident_bytes")
        ask(server, name)
        return pool(server, "resident_bytes") - before

    copy(folder / "a", folder / "as-model")
    for file in [*chat_model.glob("tokenizer*"), chat_model / "chat_template.jinja"]:
        shutil.copy(file, folder / "as-model")
    assert growth("as-model") == growth("a")

    copy(folder / "own", folder / "twin")
    (copy(folder / "own", folder / "cousin") / "chat_template.jinja").write_text("{{ messages }}")
    first, twin, cousin = growth("own"), growth("twin"), growth("cousin")
    size = (folder / "own/tokenizer.json").stat().st_size
    assert twin < cousin < first - size

    # The tokenizer outlives the adapter that brought it.
    for name in "own", "twin":
        (folder / name / "adapter_config.json").touch()
        ask(server, name)
    assert tokens(server, "cousin", prompt=TEXT) == own.encode(TEXT)


def test_tokens_without_embeddings_are_refused_in_a_prompt(server, folder, own, answers):
    own.save_pretrained(copy(folder / "a", folder / "short"))
    assert ask(server, "short")["token_logprobs"] == answers["a"]["token_logprobs"]
    for fields in {"prompt": TEXT}, {"bad_words": ["<new59>"]}:
        response = server.fetch("/v1/completions", question("short", **fields))
        assert_refused(response, 400, "out of vocabulary")
    assert "prompts that hold the others are refused" in server.log


@pytest.mark.parametrize("file", ["added_tokens.json", "vocab.json", "tokenizer_config.json"])
def test_older_files_must_agree_with_the_tokenizer(server, folder, answers, file):
    def write(token, number):
        by_id = {"added_tokens_decoder": {number: {"content": token}}}
        (adapter / file).write_text(json.dumps(by_id if "config" in file else {token: number}))

    adapter = copy(folder / "a", folder / file)
    write("</s>", 2)
    assert ask(server, file) == answers["a"]
    write("<new0>", 330)
    assert_refused(server.fetch("/v1/completions", question(file)), 400, "'<new0>' the id 330")


def test_a_sentencepiece_model_is_the_adapters_tokenizer(server, folder):
    model = pieces.train(**pieces.LLAMA)
    settings = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True}
    answers = []
    for name, added in ("pieces", {}), ("more-pieces", {"<new59>": 900}):
        adapter = pieces.save(copy(folder / "a", folder / name), model, settings)
        (adapter / "added_tokens.json").write_text(json.dumps(added))
        answers.append(tokens(server, name, prompt=TEXT))
        assert answers[-1] == transformers.AutoTokenizer.from_pretrained(adapter).encode(TEXT)
    assert answers[0] != answers[1]


def test_a_sentencepiece_model_alone_takes_the_models_settings(
    server, folder, chat_model, tmp_path
):
    model = pieces.train(**pieces.LLAMA)
    (copy(folder / "a", folder / "bare") / "tokenizer.model").write_bytes(model)
    (tmp_path / "tokenizer.model").write_bytes(model)
    for name in "config.json", "tokenizer_config.json":
        shutil.copy(chat_model / name, tmp_path)
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path).encode(TEXT + "</s>")
    assert tokens(server, "bare", prompt=TEXT + "</s>") == expected


def test_a_broken_tokenizer_is_refused(server, folder):
    (copy(folder / "a", folder / "broken") / "tokenizer.json").write_text('{"model": ')
    assert_refused(server.fetch("/v1/completions", question("broken")), 400, "tokenizer.json")
    assert pool(server, "resident_bytes") == 0


def test_skipping_the_tokenizer_skips_the_adapters_too(serve, folder, own):
    with serve("--lora-dir", folder, "--skip-tokenizer-init") as server:
        server.post("/v1/completions", question("own", prompt=[len(own) - 1]))
        response = server.fetch("/v1/completions", question("own", prompt=TEXT))
        assert_refused(response, 400, "--skip-tokenizer-init")


def test_chat_talks_to_an_adapter(build, long_model, server, folder):
    body = {"model": "own", "messages": MESSAGES, "temperature": 0, "max_tokens": 12}
    expected = server.post("/v1/chat/completions", body)["choices"][0]["message"]["content"]
    command = [build / "samewise", "chat", long_model, "--lora-path", folder / "own"]
    command += ["--temperature=0", "--override-generation-config.max_new_tokens=12"]
    done = subprocess.run(command, input=b"the fox\n", capture_output=True, timeout=120)
    assert (done.returncode, done.stdout.decode()) == (0, expected + "\n")
