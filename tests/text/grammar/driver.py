"""Vocabularies for the tests of grammars, and a handle on probe_grammar."""

import json
import subprocess
from contextlib import contextmanager

import numpy as np

from text.tokenizer.vocabularies import added_token, byte_level

VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
HIDDEN = [byte for byte in range(256) if byte not in VISIBLE]
LETTER_OF = {byte: chr(byte) for byte in VISIBLE} | {b: chr(256 + i) for i, b in enumerate(HIDDEN)}
BYTE_OF = {letter: byte for byte, letter in LETTER_OF.items()}


def tokenizer_of(pieces, specials=(), added=()):
    """Token i is byte i. Then come the pieces, the special tokens and the other added ones."""
    tokens = dict.fromkeys([bytes([byte]) for byte in range(256)] + list(pieces))
    vocab = {"".join(LETTER_OF[byte] for byte in token): i for i, token in enumerate(tokens)}
    return {
        "version": "1.0",
        "added_tokens": [
            added_token(len(vocab) + i, text, special=text in specials)
            for i, text in enumerate([*specials, *added])
        ],
        "pre_tokenizer": byte_level(),
        "decoder": byte_level(),
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    }


def bytes_of_tokens(tokenizer):
    """By id, for the ordinary tokens of a byte-level tokenizer."""
    vocab = tokenizer["model"]["vocab"]
    tokens = {i: bytes(BYTE_OF[letter] for letter in spelling) for spelling, i in vocab.items()}
    for token in tokenizer["added_tokens"]:
        if not token["special"]:
            tokens[token["id"]] = token["content"].encode()
    return tokens


def tokens_in(mask):
    bits = np.unpackbits(np.frombuffer(mask, np.uint8), bitorder="little")
    return set(np.flatnonzero(bits).tolist())


class Refusal(Exception):
    pass


class Matcher:
    def __init__(self, probe):
        self.probe = probe
        self.number = probe.ask("create")

    def ask(self, command, *arguments):
        return self.probe.ask(command, self.number, *arguments)

    def mask(self):
        """The permitted tokens, or None if they would take too long."""
        digits = self.ask("mask")
        return None if digits is None else tokens_in(bytes.fromhex(digits))

    def can_end(self):
        return self.ask("can_end")

    def advance(self, *tokens):
        return self.ask("advance", tokens) == len(tokens)

    def read(self, text):
        """Advances byte by byte."""
        return self.advance(*(self.probe.ids[bytes([byte])] for byte in text.encode()))

    def retreat(self, count):
        self.ask("retreat", count)


class Probe:
    def __init__(self, process, tokenizer):
        self.process = process
        self.tokenizer = tokenizer
        self.tokens = bytes_of_tokens(tokenizer)
        self.ids = {token: i for i, token in self.tokens.items()}
        self.added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}

    def ask(self, *request):
        self.process.stdin.write(json.dumps(request) + "\n")
        self.process.stdin.flush()
        answer = json.loads(self.process.stdout.readline())
        if isinstance(answer, dict):
            raise Refusal(answer["error"])
        return answer

    def compile(self, phrase):
        """Returns a first matcher."""
        self.ask("compile", phrase)
        return Matcher(self)

    def accepted(self, phrase, texts):
        self.ask("compile", phrase)
        return [text for text in texts if (m := Matcher(self)).read(text) and m.can_end()]

    def refusal(self, phrase):
        try:
            self.compile(phrase)
        except Refusal as refusal:
            return str(refusal)
        return ""


@contextmanager
def launch(build, folder, tokenizer, *arguments):
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    command = [build / "tests" / "probe_grammar", folder, *map(str, arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, encoding="utf-8") as process:
        yield Probe(process, tokenizer)
    assert process.returncode == 0
