"""The probes of the parser and of the phrases."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from text.reply.replies import MARKERS, TOOLS

PIECES = [
    *('{"', '"}', '":', '", "', "}}", "\n<", "null", "None", "True", "12", "</parameter>"),
    *("\n</parameter>\n", "<parameter=", "</function>\n", "</tool_", "call>"),
]


@contextmanager
def probe(*command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:

        def ask(**request):
            print(json.dumps({"tools": TOOLS, **request}), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask
    assert process.returncode == 0


@pytest.fixture(scope="session")
def parse(build):
    """Gives the reply, which must be the same for all cuts; None if the format is unknown."""
    with probe(build / "tests/probe_reply") as ask:

        def parse(template, text, calls="free", **style):
            results = ask(template=template, text=text, calls=calls, **style)
            assert results is None or (len(results) == 1 and results[0]), (text, results[:2])
            return results and results[0]

        yield parse


@pytest.fixture(scope="session")
def follow(build, tmp_path_factory):
    """Follows texts and random walks through a style's phrase. Markers are special tokens."""
    import tokenizers

    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([], special_tokens=MARKERS, show_progress=False)
    spelled = tokenizers.Tokenizer.from_str(tokenizer.to_str())
    tokenizer.add_tokens(PIECES)
    folder = tmp_path_factory.mktemp("reply-tokenizer")
    tokenizer.save(str(folder / "tokenizer.json"))
    favourites = [tokenizer.encode(text).ids[0] for text in [*MARKERS, *PIECES, *'"}]\n,5']]

    def encode(text):
        """Within a JSON string or a parameter, a model can only spell a marker out."""
        spelled.encode_special_tokens = True
        before, odd, after = text.partition(" Zürich")
        inside, end, after = after.partition("▁end｜>") if odd else ("", "", "")
        middle = spelled.encode(odd + inside + end).ids
        return tokenizer.encode(before).ids + middle + tokenizer.encode(after).ids

    with probe(build / "tests/probe_reply_phrases", folder) as ask:

        def follow(template, *texts, calls="only", **style):
            outputs = [encode(text) for text in texts]
            return ask(
                template=template, outputs=outputs, favourites=favourites, calls=calls, **style
            )

        yield follow
