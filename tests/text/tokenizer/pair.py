"""Our tokenizer and the reference, on the same file."""

import json
import subprocess
from functools import cached_property

from tokenizers import Tokenizer


class Pair:
    def __init__(self, build, folder, contents=None):
        self.command = [build / "tests" / "probe_tokenizer", folder]
        self.path = folder / "tokenizer.json"
        if contents is not None:
            self.path.write_text(json.dumps(contents, ensure_ascii=False), encoding="utf-8")

    @cached_property
    def reference(self):
        return Tokenizer.from_file(str(self.path))

    @cached_property
    def added_tokens(self):
        added = self.reference.get_added_tokens_decoder()
        return [added[token_id].content for token_id in sorted(added)]

    def run(self, requests):
        lines = "".join(json.dumps(request) + "\n" for request in requests)
        # The timeout only ends a search that would otherwise run for hours.
        return subprocess.run(
            self.command, input=lines, capture_output=True, encoding="utf-8", timeout=300
        )

    def ask(self, requests):
        result = self.run(requests)
        assert (result.returncode, result.stderr) == (0, "")
        return [json.loads(line) for line in result.stdout.splitlines()]

    def refusal(self):
        """The cause in the one line that a refused file gives."""
        result = self.run([])
        assert result.returncode == 1
        assert result.stderr.count("\n") == 1
        assert result.stderr.startswith(f"{self.path}: ")
        return result.stderr.removeprefix(f"{self.path}: ").strip()

    def check_encoding(self, texts, special=True):
        """Returns the ids."""
        answers = self.ask({"text": text, "special": special} for text in texts)
        for text, ids in zip(texts, answers, strict=True):
            assert ids == self.reference.encode(text, add_special_tokens=special).ids, ascii(text)
        return answers

    def check_decoding(self, sequences):
        for skip in (False, True):
            answers = self.ask({"ids": ids, "skip": skip} for ids in sequences)
            for ids, pieces in zip(sequences, answers, strict=True):
                assert "".join(pieces) == self.reference.decode(ids, skip_special_tokens=skip), ids
