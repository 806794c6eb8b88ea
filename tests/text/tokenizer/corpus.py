"""A seeded corpus of what trips tokenizers: many scripts, emoji, whitespace and special tokens."""

import random
import unicodedata

SENTENCES = [
    "The quick brown fox doesn't jump; we'll see, I'M sure they'Ve it'ſ done.",
    "def f(x):\n\treturn {'a': x**2, \"b\": [1_000, 3.14e-7]}  # note\r\n",
    "Größe, déjà vu, İstanbul, ǅungla, Tiếng Việt, ﬁn, Å and Å",
    "Съешь же ещё этих мягких булок",
    "ΟΔΟΣ καὶ ἄνθρωπος",
    "访问模型，今天天气很好。",
    "日本語のテキストとｶﾞﾀｶﾅ、ＡＢＣ１２３",
    "한국어 문장과 \u1112\u1161\u11ab\u1100\u1173\u11af",
    "مَرْحَبًا بالعالم ١٢٣ ﷺ",
    "שָׁלוֹם עוֹלָם",
    "नमस्ते दुनिया क़ १२३",
    "สวัสดีชาวโลก น้ำ",
    "வணக்கம் ሰላም ᏣᎳᎩ ᠮᠣᠩ\u180eᠭᠣᠯ",
    "👩‍👩‍👧‍👦 👍🏽 🇯🇵 ❤️ 1️⃣ 🫠🙂🙂",
    "1234567890 12,345.678 ½ ² Ⅷ 𝟘𝟙 2024-01-02",
    "https://example.org/a_b?c=d&e=%20#f $+<=>^`|~ «…» ¿¡",
    "e\u0301\u0323 a\u0323\u0301 \u0301 q\u0307\u0323\u0328 \u0344",
    "▁ ▁▁a Ġthe Ċ <0x0A> \ufffd \ufeff \x00 \x1f \x7f \xad \ue000 \U0010ffff",
]
SPACES = " \t\n\r\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000"
PLANES = [(0, 0x250), (0, 0x3400), (0x3400, 0xD800), (0xE000, 0x30000)]


def old_character(rng):
    """A character of Unicode 3.2, on which every library's tables agree."""
    while True:
        character = chr(rng.randrange(*rng.choice(PLANES)))
        if unicodedata.ucd_3_2_0.category(character) != "Cn":
            return character


def fragment(rng, special_tokens):
    sentence, special = rng.choice(SENTENCES), rng.choice(special_tokens)
    start = rng.randrange(len(sentence))
    return rng.choice(
        [
            sentence,
            sentence[start : start + rng.randint(1, 12)],
            sentence[start] * rng.randint(2, 40),
            " " * rng.choice([1, 1, 1, 2, 3, 17, 70]),
            "".join(rng.choices(" \n\r\t", k=rng.randint(1, 6))),
            "".join(rng.choices(SPACES, k=rng.randint(1, 4))),
            "".join(old_character(rng) for _ in range(rng.randint(1, 6))),
            str(rng.getrandbits(rng.randint(1, 60))),
            special,
            special[:-1],
        ]
    )


def corpus(special_tokens, count):
    rng = random.Random(1)
    mixed = [
        "".join(fragment(rng, special_tokens) for _ in range(rng.randint(1, 12)))
        for _ in range(count)
    ]
    return ["", " ", *SENTENCES, *special_tokens, *mixed, " ".join(mixed[:100])]
