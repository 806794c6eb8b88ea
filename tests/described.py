"""References for the models that transformers lacks, or whose settings it ignores.

They follow the papers and the published configs, and have the checkpoints' names, so that PEFT can
adapt them. The slopes, RoPE and the layers that they share with Llama are transformers' own.
"""

import torch
import transformers
from torch import nn
from torch.nn import functional
from transformers.modeling_outputs import CausalLMOutput
from transformers.models.bloom import modeling_bloom as bloom
from transformers.models.falcon import modeling_falcon as falcon
from transformers.models.llama import modeling_llama as llama
from transformers.models.mpt import modeling_mpt as mpt
from transformers.pytorch_utils import Conv1D

# Falcon's own rounds the same biases to bfloat16, even in a float32 model.
falcon.build_alibi_tensor = bloom.build_alibi_tensor


def bloom_slopes(heads):
    return bloom.build_alibi_tensor(torch.ones(1, 2), heads, torch.float32)[:, 0, 1]


def split_heads(x, size):
    return x.unflatten(-1, (-1, size)).transpose(1, 2)


def attend(q, k, v, slopes, scale=None):
    """Causal, and 256 queries at a time, since all the scores of a long text take gigabytes."""
    pieces = []
    for start in range(0, q.shape[2], 256):
        end = min(start + 256, q.shape[2])
        back = torch.arange(start, end)[:, None] - torch.arange(end)
        bias = (-slopes.view(1, -1, 1, 1) * back).masked_fill(back < 0, -torch.inf).to(q.dtype)
        seen = q[:, :, start:end], k[:, :, :end], v[:, :, :end]
        pieces.append(
            functional.scaled_dot_product_attention(*seen, bias, scale=scale, enable_gqa=True)
        )
    return torch.cat(pieces, 2).transpose(1, 2).flatten(2)


def group(**modules):
    return nn.ModuleDict(modules)


class Described(transformers.PreTrainedModel, transformers.GenerationMixin):
    """A subclass gives `build`, `embedding` and `logits`."""

    def __init__(self, config):
        super().__init__(config)
        self.build(config)
        self.post_init()

    def get_input_embeddings(self):
        return self.get_submodule(self.embedding)

    def forward(self, input_ids, **_):
        return CausalLMOutput(logits=self.logits(self.config, input_ids))


class MptConfig(transformers.PreTrainedConfig):
    model_type = "mpt"


class MPTForCausalLM(Described):
    config_class = MptConfig
    embedding = "transformer.wte"

    def build(self, c):
        attn, bias, width = c.attn_config, not c.no_bias, c.d_model
        grouped = attn.get("kv_n_heads", c.n_heads)
        kv_heads = 1 if attn["attn_type"] == "multiquery_attention" else grouped
        self.widths = [width] + [kv_heads * width // c.n_heads] * 2
        inner = int(width * c.expansion_ratio)

        def norm(size=width):
            return nn.LayerNorm(size, c.norm_eps, bias=bias)

        def block():
            qk_norms = {"q_ln": norm(), "k_ln": norm(self.widths[1])} if attn["qk_ln"] else {}
            return group(
                norm_1=norm(),
                attn=group(
                    Wqkv=nn.Linear(width, sum(self.widths), bias),
                    out_proj=nn.Linear(width, width, bias),
                    **qk_norms,
                ),
                norm_2=norm(),
                ffn=group(
                    up_proj=nn.Linear(width, inner, bias), down_proj=nn.Linear(inner, width, bias)
                ),
            )

        self.transformer = group(
            wte=nn.Embedding(c.vocab_size, width),
            blocks=nn.ModuleList(block() for _ in range(c.n_layers)),
            norm_f=norm(),
            **({} if attn["alibi"] else {"wpe": nn.Embedding(c.max_seq_len, width)}),
        )

    def logits(self, c, ids):
        attn, body = c.attn_config, self.transformer
        x = body.wte(ids)
        slopes = -mpt.build_mpt_alibi_tensor(c.n_heads, 2, attn["alibi_bias_max"])[:, 0, 0]
        if not attn["alibi"]:
            x, slopes = x + body.wpe(torch.arange(ids.shape[1])), 0 * slopes

        for block in body.blocks:
            qkv = block.attn.Wqkv(block.norm_1(x))
            if attn["clip_qkv"]:
                qkv = qkv.clamp(-attn["clip_qkv"], attn["clip_qkv"])
            q, k, v = qkv.split(self.widths, -1)
            if attn["qk_ln"]:
                q, k = block.attn.q_ln(q), block.attn.k_ln(k)
            heads = (split_heads(part, c.d_model // c.n_heads) for part in (q, k, v))
            x = x + block.attn.out_proj(attend(*heads, slopes, attn["softmax_scale"]))
            x = x + block.ffn.down_proj(functional.gelu(block.ffn.up_proj(block.norm_2(x))))

        scale = c.d_model**-0.5 if c.logit_scale == "inv_sqrt_d_model" else c.logit_scale or 1
        logits = functional.linear(body.norm_f(x), body.wte.weight) * scale
        cap = getattr(c, "final_logit_softcapping", None)
        return cap * torch.tanh(logits / cap) if cap else logits


class BaichuanConfig(transformers.PreTrainedConfig):
    """`release`, such as "2-13B", stands for the code that comes with a checkpoint. The server
    does not read it."""

    model_type = "baichuan"


class UnitHead(nn.Linear):
    def forward(self, x):
        return functional.linear(x, functional.normalize(self.weight))


class BaichuanForCausalLM(Described):
    config_class = BaichuanConfig
    embedding = "model.embed_tokens"

    def build(self, c):
        width, heads = c.hidden_size, c.num_attention_heads
        self.like_llama = transformers.LlamaConfig(
            hidden_size=width, intermediate_size=c.intermediate_size, num_attention_heads=heads
        )
        self.widths = [width] + [getattr(c, "num_key_value_heads", heads) * width // heads] * 2

        def layer():
            return group(
                input_layernorm=llama.LlamaRMSNorm(width, c.rms_norm_eps),
                self_attn=group(
                    W_pack=nn.Linear(width, sum(self.widths), False),
                    o_proj=nn.Linear(width, width, False),
                ),
                post_attention_layernorm=llama.LlamaRMSNorm(width, c.rms_norm_eps),
                mlp=llama.LlamaMLP(self.like_llama),
            )

        self.model = group(
            embed_tokens=nn.Embedding(c.vocab_size, width),
            layers=nn.ModuleList(layer() for _ in range(c.num_hidden_layers)),
            norm=llama.LlamaRMSNorm(width, c.rms_norm_eps),
        )
        head = UnitHead if c.release.startswith("2") else nn.Linear
        self.lm_head = head(width, c.vocab_size, False)

    def set_input_embeddings(self, embedding):
        self.model["embed_tokens"] = embedding

    def set_output_embeddings(self, head):
        self.lm_head.weight, self.lm_head.out_features = head.weight, head.out_features

    def logits(self, c, ids):
        x = self.model.embed_tokens(ids)
        turns = c.release.endswith("-7B")
        angles = llama.LlamaRotaryEmbedding(self.like_llama)(x, torch.arange(ids.shape[1])[None])
        slopes = bloom_slopes(c.num_attention_heads) * (not turns)
        for layer in self.model.layers:
            qkv = layer.self_attn.W_pack(layer.input_layernorm(x)).split(self.widths, -1)
            q, k, v = (split_heads(part, self.like_llama.head_dim) for part in qkv)
            if turns:
                q, k = llama.apply_rotary_pos_emb(q, k, *angles)
            x = x + layer.self_attn.o_proj(attend(q, k, v, slopes))
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        return self.lm_head(self.model.norm(x))


class BaiChuanForCausalLM(BaichuanForCausalLM):
    """The first 7B model is spelled so."""


class JaisConfig(transformers.PreTrainedConfig):
    model_type = "jais"


class JAISLMHeadModel(Described):
    config_class = JaisConfig
    embedding = "transformer.wte"
    _tied_weights_keys = {"lm_head.weight": "transformer.wte.weight"}

    def build(self, c):
        width, inner = c.n_embd, c.n_inner

        def block():
            return group(
                ln_1=nn.LayerNorm(width, c.layer_norm_epsilon),
                attn=group(c_attn=Conv1D(3 * width, width), c_proj=Conv1D(width, width)),
                ln_2=nn.LayerNorm(width, c.layer_norm_epsilon),
                mlp=group(
                    c_fc=Conv1D(inner, width),
                    c_fc2=Conv1D(inner, width),
                    c_proj=Conv1D(width, inner),
                ),
            )

        self.transformer = group(
            wte=nn.Embedding(c.vocab_size, width),
            h=nn.ModuleList(block() for _ in range(c.n_layer)),
            ln_f=nn.LayerNorm(width, c.layer_norm_epsilon),
            relative_pe=nn.Module(),
        )
        self.transformer.relative_pe.slopes = nn.Buffer(bloom_slopes(c.n_head)[:, None].clone())
        self.lm_head = nn.Linear(width, c.vocab_size, False)

    def logits(self, c, ids):
        body, size = self.transformer, c.n_embd // c.n_head
        if hasattr(c, "width_scale"):
            into, out_of, by_size = c.embeddings_scale, c.width_scale, c.scale_qk_dot_by_d
        else:
            into, by_size = c.mup_embeddings_scale, c.mup_scale_qk_dot_by_d
            out_of = c.mup_output_alpha * c.mup_width_scale
        slopes = body.relative_pe.slopes / getattr(c, "alibi_scaling", {}).get("factor", 1)

        x = body.wte(ids) * into
        for block in body.h:
            qkv = block.attn.c_attn(block.ln_1(x)).chunk(3, -1)
            heads = (split_heads(part, size) for part in qkv)
            x = x + block.attn.c_proj(attend(*heads, slopes, 1 / size if by_size else None))
            h = block.ln_2(x)
            x = x + block.mlp.c_proj(block.mlp.c_fc(h) * functional.silu(block.mlp.c_fc2(h)))
        return self.lm_head(body.ln_f(x)) * out_of


FAMILIES = {
    "foundry-mpt": MPTForCausalLM,
    "baichuan": BaichuanForCausalLM,
    "first-baichuan": BaiChuanForCausalLM,
    "jais": JAISLMHeadModel,
}
