"""SentencePiece models for the tests, and the references that judge them."""

import io
import json
import random
from functools import cache, cached_property
from pathlib import Path

import sentencepiece
from huggingface_hub import hf_hub_download
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from transformers import PreTrainedTokenizer

from text.tokenizer import vocabularies
from text.tokenizer.auto import ODD_TEXTS, AutoPair
from text.tokenizer.corpus import SENTENCES, corpus

Piece = ModelProto.SentencePiece

BAICHUAN = {
    "model_type": "bpe",
    "byte_fallback": True,
    "split_digits": True,
    "allow_whitespace_only_pieces": True,
    "normalization_rule_name": "identity",
    "add_dummy_prefix": False,
    "remove_extra_whitespaces": False,
    "user_defined_symbols": "<reserved_10>,<reserved_106>,<reserved_107>",
}
LLAMA = BAICHUAN | {"add_dummy_prefix": True, "user_defined_symbols": ""}

# Baichuan's class with nothing to split the text at, which leaves the library alone.
BARE = {"tokenizer_class": "BaichuanTokenizer"} | dict.fromkeys(
    ["unk_token", "bos_token", "eos_token"]
)


@cache
def train(vocab_size=900, **options):
    """The bytes of a tokenizer.model."""
    lines = [*SENTENCES * 5, *corpus(["the"], 300)]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(line.replace("\0", "") for line in lines),
        model_writer=model,
        vocab_size=vocab_size,
        character_coverage=0.98,
        required_chars="<>/s_",
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def edit(model, change):
    proto = ModelProto.FromString(model)
    change(proto)
    return proto.SerializeToString()


def llama2():
    """Llama 2's pieces and scores, under its options."""
    tables = vocabularies.tables_of("llama-spm")
    proto = ModelProto.FromString(train(**LLAMA))
    del proto.pieces[:]
    for row in zip(tables["tokens"], tables["scores"], tables["token_type"], strict=True):
        proto.pieces.add(piece=row[0], score=row[1], type=row[2])
    return proto.SerializeToString()


def published(name):
    files = {"google-t5/t5-small": "spiece", "FacebookAI/xlm-roberta-base": "sentencepiece.bpe"}
    if name not in files:
        return llama2()
    return Path(hf_hub_download(name, f"{files[name]}.model")).read_bytes()


def save(folder, model, settings, **files):
    (folder / "tokenizer.model").write_bytes(model)
    for name, contents in {"tokenizer_config": settings, **files}.items():
        (folder / f"{name}.json").write_text(json.dumps(contents))
    return folder


class PiecePair(AutoPair):
    """Ours, the library and AutoTokenizer on a folder that has only a tokenizer.model."""

    def __init__(self, build, folder, model, settings=BARE, **files):
        super().__init__(build, save(folder, model, settings, **files))
        self.path = folder / "tokenizer.model"

    @cached_property
    def library(self):
        return sentencepiece.SentencePieceProcessor(model_file=str(self.path))

    def check_library_ids(self, texts):
        """Returns the ids."""
        answers = self.ask({"text": text} for text in texts)
        for text, ids in zip(texts, answers, strict=True):
            assert ids == self.library.encode(text), ascii(text[:300])
        return answers

    def check_library_text(self, sequences):
        for ids, parts in zip(sequences, self.ask({"ids": ids} for ids in sequences), strict=True):
            assert "".join(parts) == self.library.decode(ids), ids

    def check_library(self, count):
        pieces = ModelProto.FromString(self.path.read_bytes()).pieces
        odd = [piece.piece for piece in pieces if piece.type not in (Piece.NORMAL, Piece.BYTE)]
        texts = corpus([*odd[:20], "<0x41>"], count) + ODD_TEXTS
        self.check_library_text(self.check_library_ids(texts))

        rng = random.Random(4)
        blank = [i for i, piece in enumerate(pieces) if not piece.piece.strip("▁ ")]
        pools = [range(len(pieces)), range(3), range(300), range(130, 260), blank or [0]]
        self.check_library_text(
            [[rng.choice(rng.choice(pools)) for _ in range(8)] for _ in range(count)]
        )


class LibraryTokenizer(PreTrainedTokenizer):
    """What Baichuan's class is: transformers finds the added tokens, the library does the rest."""

    vocab_files_names = {"vocab_file": "tokenizer.model"}

    def __init__(self, vocab_file, add_bos_token=True, add_eos_token=False, **settings):
        self.library = sentencepiece.SentencePieceProcessor(model_file=vocab_file)
        self.before, self.after = add_bos_token, add_eos_token
        super().__init__(
            **{"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"} | settings
        )

    @property
    def vocab_size(self):
        return len(self.library)

    def get_vocab(self):
        own = {self.library.id_to_piece(i): i for i in range(self.vocab_size)}
        return own | self.added_tokens_encoder

    def _tokenize(self, text):
        return self.library.encode(text, out_type=str)

    def _convert_token_to_id(self, token):
        return self.library.piece_to_id(token)

    def _convert_id_to_token(self, index):
        return self.library.id_to_piece(index)

    def convert_tokens_to_string(self, tokens):
        return self.library.decode(tokens)

    def build_inputs_with_special_tokens(self, ids, _=None):
        return [self.bos_token_id] * self.before + ids + [self.eos_token_id] * self.after
