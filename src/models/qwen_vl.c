/* Qwen2.5-VL: Qwen2 with positions in time, height and width, and a vision transformer that takes
 * pictures at their own size and mostly attends within windows. */
#include "models/qwen_vl.h"

#include "models/llama.h"

scope qwen_vl_language(scope root, struct config *json)
{
    struct config text =
        config_has(json, "text_config") ? config_section(json, "text_config") : *json;
    struct llama c = llama_read_config(
        &text,
        (struct llama_defaults){.max_positions = 32768, .rope_sections = true, .theta = 1e6});
    c.qkv_bias = true;
    c.tied_embeddings |= config_bool_or(json, "tie_word_embeddings", false);
    if (config_bool_or(&text, "use_sliding_window", false)) {
        c.window = config_window(&text);
        c.first_window_layer = config_count_or(&text, "max_window_layers", 80);
    }

    /* Some fine-tunes have the names that transformers uses in memory. */
    scope model = scope_in(root, "model");
    const bool renamed = scope_has(model, "language_model.norm.weight");
    llama_describe_within(root, renamed ? scope_in(model, "language_model") : model, &text, &c);
    return renamed ? model : root;
}

struct vision {
    struct axis hidden, inner, heads;
    struct rope rope;
};

static const float vision_eps = 1e-6f;

static value self_attention(scope s, const struct vision *c, value x, bool in_windows)
{
    struct qkv p;
    if (scope_has(s, "q.weight")) {
        p.q = linear(s, "q", x, c->heads);
        p.k = linear(s, "k", x, c->heads);
        p.v = linear(s, "v", x, c->heads);
    } else {
        p = linear_qkv(s, "qkv", x, c->heads, c->heads);
    }
    p.q = rotary(s, p.q, &c->rope);
    p.k = rotary(s, p.k, &c->rope);
    const struct attention settings = {.bidirectional = true, .in_windows = in_windows};
    return linear(s, "proj", attend(s, p.q, p.k, p.v, settings), c->hidden);
}

static value block(scope s, const struct vision *c, value x, bool in_windows)
{
    value h = rms_norm(s, "norm1", x, vision_eps);
    x = add(s, x, self_attention(scope_in(s, "attn"), c, h, in_windows));
    h = rms_norm(s, "norm2", x, vision_eps);
    value gate = linear(s, "mlp.gate_proj", h, c->inner);
    value up = linear(s, "mlp.up_proj", h, c->inner);
    return add(s, x, linear(s, "mlp.down_proj", silu_gate(s, gate, up), c->hidden));
}

static struct sight read_shapes(struct config *json)
{
    struct sight sight = {0};
    sight.patch = config_size_or(json, "patch_size", 14);
    sight.merge = config_size_or(json, "spatial_merge_size", 2);
    sight.slice_frames = config_size_or(json, "temporal_patch_size", 2);
    sight.window = config_size_or(json, "window_size", 112) / sight.merge / sight.patch;
    if (sight.window == 0)
        config_refuse(json, "window_size must hold at least one token");
    return sight;
}

void qwen_vl_vision(scope s, struct config *json, struct pixel_range video_pixels)
{
    if (!scope_wants_tower(s, TOWER_SIGHT)) {
        ignore_module(s, "visual");
        return;
    }
    struct sight shapes = read_shapes(json);
    shapes.pixels[MEDIA_VIDEO] = video_pixels;
    s = scope_sight(scope_in(s, "visual"), shapes);

    const int width = config_size(json, "hidden_size");
    struct vision c = {axis_hidden(width),
                       axis_inner(config_size_or(json, "intermediate_size", 3420))};
    c.heads = axis_split(s, width, config_size_or(json, "num_heads", 16));
    c.rope = rope_of_patches(json, c.heads.size);
    config_require(json, "hidden_act", "silu|swish");

    value x = embed_patches(s, "patch_embed.proj", c.hidden);
    s = scope_biased(s, true);
    const int layers = config_layers_or(json, "depth", 32);
    for (int i = 0; i < layers; i++) {
        const bool sees_all = config_lists(json, "fullatt_block_indexes", i, i < 32 && i % 8 == 7);
        x = block(scope_layer(s, "blocks", i), &c, x, !sees_all);
    }

    s = scope_in(s, "merger");
    x = join_patches(s, rms_norm(s, "ln_q", x, vision_eps));
    const int merge = scope_senses(s)->sight.merge;
    x = linear(s, "mlp.0", x,
               axis_inner((int)MIN_OF((int64_t)width * merge * merge, MAX_CONFIG_SIZE)));
    output_embeddings(s, "mlp.2", activate(s, x, ACTIVATION_GELU));
}

static void describe(scope root, struct config *json)
{
    struct config vision = config_section(json, "vision_config");
    scope parts = qwen_vl_language(root, json);
    qwen_vl_vision(parts, &vision, (struct pixel_range){0});

    struct senses *senses = scope_senses(root);
    struct markers markers;
    markers.opening = config_marker(root, json, "vision_start_token_id", "");
    markers.closing = config_marker(root, json, "vision_end_token_id", "");
    markers.placeholder = config_marker(root, json, "image_token_id", "image_token_index");
    senses->markers[MEDIA_IMAGE] = markers;
    markers.placeholder = config_marker(root, json, "video_token_id", "video_token_index");
    senses->markers[MEDIA_VIDEO] = markers;
    senses->ticks_per_second = config_factor_or(&vision, "tokens_per_second", 4);
    senses->rounds_slice_ticks = true;
}

const struct model_family qwen2_5_vl_family = {"Qwen2_5_VLForConditionalGeneration", "qwen2_5_vl",
                                               describe};
