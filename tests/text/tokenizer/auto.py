"""Our tokenizer and transformers' AutoTokenizer, on the same folder."""

import random
from functools import cached_property

from transformers import AutoTokenizer

from text.tokenizer.corpus import corpus
from text.tokenizer.pair import Pair

ODD_TEXTS = [
    *("a" * size for size in (99, 100, 101)),
    *("é" * size for size in (100, 101)),
    *(f"x {unit * size}" for unit in "0.-!a" for size in range(2, 24)),
    "Ａ\u0301 ª\u0301 ²\u0301\u0301 \xa0\u0301 a\r\nb \r\u0301 \u0600ª ｶﾞ e\x00\u0301",
    "i do not know , he 's here ; it is n't . ##s",
]


class AutoPair(Pair):
    @cached_property
    def auto(self):
        return AutoTokenizer.from_pretrained(self.path.parent)

    @cached_property
    def reference(self):
        return self.auto.backend_tokenizer

    def texts(self, count):
        return corpus(self.added_tokens, count) + ODD_TEXTS

    def check_inputs(self, firsts, seconds=None, limit=0, special=True, cut_left=False, **fields):
        self.auto.truncation_side = "left" if cut_left else "right"
        options = {"add_special_tokens": special, "return_token_type_ids": True}
        whole = self.auto(firsts, seconds, **options)
        cut = whole
        if limit:
            cut = self.auto(firsts, seconds, truncation=True, max_length=limit, **options)

        fields |= {"limit": limit, "special": special, "cut_left": cut_left}
        pairs = zip(firsts, seconds or [None] * len(firsts), strict=True)
        requests = [{"first": first, "second": second, **fields} for first, second in pairs]
        for i, answer in enumerate(self.ask(requests)):
            assert answer == {
                "ids": cut["input_ids"][i],
                "types": cut["token_type_ids"][i],
                "uncut": len(whole["input_ids"][i]),
            }, ascii(requests[i])

    def check_corpus(self, count):
        texts = self.texts(count)
        self.check_inputs(texts)
        others = random.Random(3).sample(texts, 100)
        self.check_inputs(["", "a", "", *texts[:100]], ["a", "", "", *others])
        self.check_inputs(texts[:100], others, special=False)
        self.check_decoding(self.auto(texts)["input_ids"])

    def check_settings(self):
        assert self.ask([{}])[0] == {
            "cuts_left": self.auto.init_kwargs.get("truncation_side") == "left",
            "gives_types": "token_type_ids" in self.auto("a"),
        }
