"""Tiny checkpoints of Qwen2.5-Omni, Qwen2.5-VL and LLaVA 1.5, with weights as `tiny` draws them.

The layout "published" has the files, keys and tensor names that the Hub had in 2025. "resaved" is
what transformers 5 and its processor write for the same model. For Omni, "thinker" is the thinker
saved by itself. `media_samples` makes what they are shown, and `media_reference` runs them.
"""

import json
import re
import tempfile
from pathlib import Path

import safetensors.torch
import tokenizers
import torch
import transformers

VOCAB = 333
CONTEXT = 4096
CLASSES = {
    "qwen2_5_omni": "Qwen2_5OmniThinkerForConditionalGeneration",
    "qwen2_5_omni_thinker": "Qwen2_5OmniThinkerForConditionalGeneration",
    "qwen2_5_vl": "Qwen2_5_VLForConditionalGeneration",
    "llava": "LlavaForConditionalGeneration",
}

# The small base makes the frequencies of all three axes turn within a small picture.
TEXT = {
    "vocab_size": VOCAB,
    "max_position_embeddings": CONTEXT,
    "num_hidden_layers": 2,
    "hidden_size": 120,
    "intermediate_size": 150,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-2,
    "rope_theta": 100.0,
}
QWEN_TEXT = {**TEXT, "use_sliding_window": False, "sliding_window": 32768, "max_window_layers": 2}
SECTIONS = [2, 3, 5]
QWEN_VISION = {
    "depth": 3,
    "hidden_size": 72,
    "intermediate_size": 90,
    "num_heads": 6,
    "out_hidden_size": TEXT["hidden_size"],
    "fullatt_block_indexes": [1],
    "hidden_act": "silu",
    "in_chans": 3,
    "patch_size": 14,
    "spatial_patch_size": 14,
    "spatial_merge_size": 2,
    "temporal_patch_size": 2,
    "window_size": 112,
}
AUDIO = {
    "model_type": "qwen2_5_omni_audio_encoder",
    "encoder_layers": 2,
    "d_model": 88,
    "encoder_attention_heads": 4,
    "encoder_ffn_dim": 106,
    "output_dim": TEXT["hidden_size"],
    "activation_function": "gelu",
    "num_mel_bins": 128,
    "max_source_positions": 1500,
    "n_window": 100,
    "scale_embedding": False,
}
CLIP = {
    "model_type": "clip_vision_model",
    "num_hidden_layers": 3,
    "hidden_size": 88,
    "intermediate_size": 106,
    "num_attention_heads": 4,
    "image_size": 70,
    "patch_size": 14,
    "projection_dim": 24,
}

COLOURS = {
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
}
QWEN_IMAGES = {
    **COLOURS,
    "image_processor_type": "Qwen2VLImageProcessor",
    "min_pixels": 3136,
    "max_pixels": 12845056,
    "patch_size": 14,
    "merge_size": 2,
    "temporal_patch_size": 2,
}
WHISPER = {
    "feature_extractor_type": "WhisperFeatureExtractor",
    "feature_size": 128,
    "sampling_rate": 16000,
    "n_fft": 400,
    "hop_length": 160,
    "chunk_length": 300,
    "n_samples": 4800000,
    "nb_max_frames": 30000,
    "dither": 0.0,
    "padding_side": "right",
    "padding_value": 0.0,
    "return_attention_mask": True,
}

OMNI_MARKERS = {
    "audio_token": "<|AUDIO|>",
    "audio_bos_token": "<|audio_bos|>",
    "audio_eos_token": "<|audio_eos|>",
    "vision_bos_token": "<|vision_bos|>",
    "vision_eos_token": "<|vision_eos|>",
    "image_token": "<|IMAGE|>",
    "video_token": "<|VIDEO|>",
}
VL_MARKERS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
WORDS = "the quick brown fox jumps over the lazy dog while user and assistant talk"


def chat_template(opening, closing, answer, **items):
    """`items` has the text that stands for each type of part."""
    branches = "".join(f"{{% elif part.type == '{kind}' %}}{text}" for kind, text in items.items())
    return (
        f"{{% for turn in messages %}}{opening}"
        "{% if turn.content is string %}{{ turn.content }}{% else %}"
        "{% for part in turn.content %}{% if part.type == 'text' %}{{ part.text }}"
        f"{branches}{{% endif %}}{{% endfor %}}{{% endif %}}{closing}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{answer}{{% endif %}}"
    )


def qwen_template(**items):
    opening = "<|im_start|>{{ turn.role }}\n"
    return chat_template(opening, "<|im_end|>\n", "<|im_start|>assistant\n", **items)


def write_files(folder, **files):
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content, indent=2))


def save_tokenizer(folder, tokenizer, specials, **config):
    """Returns the ids of the special tokens."""
    tokenizer.add_special_tokens(specials)
    tokenizer.save(str(folder / "tokenizer.json"))
    ids = {token: tokenizer.token_to_id(token) for token in specials}
    added = {number: {"content": token, "special": True} for token, number in ids.items()}
    write_files(folder, tokenizer_config={"added_tokens_decoder": added, **config})
    return ids


def save_qwen_tokenizer(folder, markers, **config):
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator([WORDS] * 2, VOCAB - 20, show_progress=False)
    model = json.loads(trained.to_str())["model"]
    merges = [tuple(pair) for pair in model["merges"]]
    tokenizer = transformers.Qwen2Tokenizer(vocab=model["vocab"], merges=merges)
    return save_tokenizer(
        folder,
        tokenizer.backend_tokenizer,
        ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *markers],
        tokenizer_class="Qwen2Tokenizer",
        bos_token=None,
        unk_token=None,
        eos_token="<|im_end|>",
        pad_token="<|endoftext|>",
        **config,
    )


def save_llama_tokenizer(folder):
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += [*"▁abcdefghijklmnopqrstuvwxyz", "▁t", "he", "▁the", "▁a", "is"]
    tokenizer = transformers.LlamaTokenizer(
        vocab={piece: number for number, piece in enumerate(pieces)},
        merges=[("▁", "t"), ("h", "e"), ("▁t", "he"), ("▁", "a"), ("i", "s")],
        add_bos_token=True,
        legacy=False,
    )
    return save_tokenizer(
        folder,
        tokenizer.backend_tokenizer,
        ["<unk>", "<s>", "</s>", "<image>", "<pad>"],
        tokenizer_class="LlamaTokenizer",
        processor_class="LlavaProcessor",
        add_bos_token=True,
        add_eos_token=False,
        legacy=False,
        bos_token="<s>",
        eos_token="</s>",
        unk_token="<unk>",
        pad_token="<pad>",
        extra_special_tokens={"image_token": "<image>"},
    )


def describe_omni(folder, text=None, vision=None, audio=None):
    """Writes every published file but the weights. The arguments change the three configs."""
    processor = {"processor_class": "Qwen2_5OmniProcessor"}
    ids = save_qwen_tokenizer(
        folder, OMNI_MARKERS.values(), extra_special_tokens=OMNI_MARKERS, **OMNI_MARKERS
    )
    thinker = {
        "model_type": "qwen2_5_omni_thinker",
        "text_config": {
            **QWEN_TEXT,
            "model_type": "qwen2_5_omni_text",
            "rope_scaling": {"mrope_section": SECTIONS, "rope_type": "default", "type": "default"},
            "tie_word_embeddings": False,
            **(text or {}),
        },
        "vision_config": {
            **QWEN_VISION,
            "model_type": "qwen2_5_omni_vision_encoder",
            "tokens_per_second": 25,
            **(vision or {}),
        },
        "audio_config": {**AUDIO, **(audio or {})},
        "position_id_per_seconds": 25,
        "seconds_per_chunk": 2,
        "bos_token_id": ids["<|im_start|>"],
        "eos_token_id": ids["<|im_end|>"],
        "pad_token_id": ids["<|endoftext|>"],
        "audio_token_index": ids["<|AUDIO|>"],
        "image_token_index": ids["<|IMAGE|>"],
        "video_token_index": ids["<|VIDEO|>"],
        "audio_start_token_id": ids["<|audio_bos|>"],
        "audio_end_token_id": ids["<|audio_eos|>"],
        "vision_start_token_id": ids["<|vision_bos|>"],
        "vision_end_token_id": ids["<|vision_eos|>"],
    }
    template = qwen_template(
        image="<|vision_bos|><|IMAGE|><|vision_eos|>",
        video="<|vision_bos|><|VIDEO|><|vision_eos|>",
        audio="<|audio_bos|><|AUDIO|><|audio_eos|>",
    )
    write_files(
        folder,
        config={
            "architectures": ["Qwen2_5OmniModel"],
            "model_type": "qwen2_5_omni",
            "enable_audio_output": True,
            "enable_talker": True,
            "thinker_config": thinker,
            "talker_config": {"model_type": "qwen2_5_omni_talker", "hidden_size": 896},
            "token2wav_config": {"model_type": "qwen2_5_omni_token2wav"},
        },
        generation_config={"_from_model_config": True},
        preprocessor_config={**QWEN_IMAGES, **WHISPER, **processor},
        chat_template={"chat_template": template},
    )


def describe_vl(folder):
    processor = {"processor_class": "Qwen2_5_VLProcessor"}
    ids = save_qwen_tokenizer(folder, VL_MARKERS, chat_template="{{ messages[0].content }}")
    template = qwen_template(
        image="<|vision_start|><|image_pad|><|vision_end|>",
        video="<|vision_start|><|video_pad|><|vision_end|>",
    )
    write_files(
        folder,
        config={
            "architectures": ["Qwen2_5_VLForConditionalGeneration"],
            "model_type": "qwen2_5_vl",
            **QWEN_TEXT,
            "rope_scaling": {"type": "mrope", "mrope_section": SECTIONS},
            "tie_word_embeddings": True,
            "vision_config": {**QWEN_VISION, "tokens_per_second": 2},
            "bos_token_id": ids["<|endoftext|>"],
            "eos_token_id": ids["<|im_end|>"],
            "image_token_id": ids["<|image_pad|>"],
            "video_token_id": ids["<|video_pad|>"],
            "vision_start_token_id": ids["<|vision_start|>"],
            "vision_end_token_id": ids["<|vision_end|>"],
        },
        generation_config={"eos_token_id": [ids["<|im_end|>"], ids["<|endoftext|>"]]},
        preprocessor_config={**QWEN_IMAGES, **processor},
        chat_template={"chat_template": template},
    )


def describe_llava(folder, text=None, vision=None):
    """As with the published model, the template has no <s>: the processor's tokenizer adds it."""
    ids = save_llama_tokenizer(folder)
    vision = {**CLIP, **(vision or {})}
    side = vision["image_size"]
    processor = {"processor_class": "LlavaProcessor"}
    template = chat_template("{{ turn.role }}: ", " ", "assistant:", image="<image>\n")
    write_files(
        folder,
        config={
            "architectures": ["LlavaForConditionalGeneration"],
            "model_type": "llava",
            "text_config": {**TEXT, "model_type": "llama", **(text or {})},
            "vision_config": vision,
            "image_token_index": ids["<image>"],
            "pad_token_id": ids["<pad>"],
            "projector_hidden_act": "gelu",
            "tie_word_embeddings": False,
            "vision_feature_layer": -2,
            "vision_feature_select_strategy": "default",
            "vocab_size": VOCAB,
        },
        generation_config={"bos_token_id": ids["<s>"], "eos_token_id": ids["</s>"]},
        preprocessor_config={
            **COLOURS,
            **processor,
            "image_processor_type": "CLIPImageProcessor",
            "size": {"shortest_edge": side},
            "crop_size": {"height": side, "width": side},
            "resample": 3,
            "rescale_factor": 1 / 255,
            **dict.fromkeys(["do_convert_rgb", "do_resize", "do_center_crop"], True),
            **dict.fromkeys(["do_rescale", "do_normalize"], True),
        },
        processor_config={
            **processor,
            "image_token": "<image>",
            "num_additional_image_tokens": 1,
            "patch_size": 14,
            "vision_feature_select_strategy": "default",
        },
        chat_template={"chat_template": template},
    )


def config_of(folder):
    """transformers' config of the part that writes text."""
    config = transformers.AutoConfig.from_pretrained(folder)
    return getattr(config, "thinker_config", config)


def load(folder, dtype=torch.float32):
    config = config_of(folder)
    kind = getattr(transformers, CLASSES[config.model_type])
    model, report = kind.from_pretrained(
        folder, config=config, dtype=dtype, output_loading_info=True
    )
    assert not report["missing_keys"], report
    return model


def random_weights(folder, renames):
    """Every parameter of the described model, under its name after the first rename that fits."""
    config = config_of(folder)
    model = getattr(transformers, CLASSES[config.model_type])(config)

    torch.manual_seed(0)
    weights = {}
    for name, parameter in model.named_parameters():
        if parameter.dim() >= 2:
            parameter.data.normal_(std=1.5 / parameter[0].numel() ** 0.5)
        else:
            parameter.data.normal_(mean=0 if name.endswith("bias") else 1, std=0.3)
        pattern = next(pattern for pattern in renames if re.match(pattern, name))
        weights[re.sub(f"^{pattern}", renames[pattern], name)] = parameter.data
    return weights


def resave(published, folder, dtype, layout):
    model = load(published, dtype)
    if layout == "resaved" and model.config.model_type == "qwen2_5_omni_thinker":
        config = transformers.AutoConfig.from_pretrained(published, enable_audio_output=False)
        whole = transformers.Qwen2_5OmniForConditionalGeneration(config).to(dtype)
        whole.thinker.load_state_dict(model.state_dict())
        model = whole
    model.save_pretrained(folder)
    transformers.AutoProcessor.from_pretrained(published).save_pretrained(folder)


def save(folder, describe, renames, *, unused=(), dtype=torch.float32, layout="published"):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if layout != "published":
        with tempfile.TemporaryDirectory() as published:
            resave(save(published, describe, renames, dtype=dtype), folder, dtype, layout)
        return folder

    describe(folder)
    weights = random_weights(folder, renames) | {name: torch.ones(5, 7) for name in unused}
    weights = {name: value.to(dtype) for name, value in weights.items()}
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    write_files(folder, config={**config, "torch_dtype": str(dtype).removeprefix("torch.")})
    return folder


def save_omni(folder, **options):
    """Returns the folder. The options are `dtype` and `layout`, here and for the other two."""
    renames = {"model.language_model": "thinker.model", "model.": "thinker.", "": "thinker."}
    unused = [
        "talker.codec_head.weight",
        "talker.model.layers.0.self_attn.q_proj.weight",
        "token2wav.code2wav_dit_model.proj_out.weight",
    ]
    return save(folder, describe_omni, renames, unused=unused, **options)


def save_vl(folder, **options):
    return save(folder, describe_vl, {"model.language_model": "model", "model.": ""}, **options)


def save_llava(folder, **options):
    renames = {
        "model.language_model": "language_model.model",
        "model.vision_tower(.vision_model)?": "vision_tower.vision_model",
        "model.": "",
        "lm_head": "language_model.lm_head",
    }
    return save(folder, describe_llava, renames, **options)


SAVERS = {"omni": save_omni, "vl": save_vl, "llava": save_llava}
