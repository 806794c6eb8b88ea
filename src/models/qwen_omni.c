/* The thinker of Qwen2.5-Omni: Qwen2.5-VL with Whisper's encoder, which hears two seconds at a
 * time. Sound and video share one clock. The talker and the vocoder, which speak, are left out. */
#include "models/pre_norm.h"
#include "models/qwen_vl.h"

static void audio_tower(scope s, struct config *json)
{
    if (!scope_wants_tower(s, TOWER_HEARING)) {
        ignore_module(s, "audio_tower");
        return;
    }
    struct hearing shapes = {.mel.bands = config_size_or(json, "num_mel_bins", 128)};
    shapes.chunk_frames = 2 * config_size_or(json, "n_window", 100);
    s = scope_biased(scope_hearing(scope_in(s, "audio_tower"), shapes), true);
    ignore_module(s, "audio_bos_eos_token");

    struct pre_norm c = {.eps = 1e-5f,
                         .attention_norm = "self_attn_layer_norm",
                         .mlp_norm = "final_layer_norm",
                         .fc1 = "fc1",
                         .fc2 = "fc2"};
    c.hidden = axis_hidden(config_size_or(json, "d_model", 1280));
    c.inner = axis_inner(config_size_or(json, "encoder_ffn_dim", 5120));
    c.heads = axis_split(s, c.hidden.count, config_size_or(json, "encoder_attention_heads", 20));
    c.activation = config_activation(json, "activation_function");

    value x = activate(s, embed_frames(s, "conv1", c.hidden), ACTIVATION_GELU);
    x = activate(s, embed_frame_pairs(s, "conv2", x, c.hidden), ACTIVATION_GELU);
    x = add(s, x, sinusoids(s, c.hidden));
    const int layers = config_layers_or(json, "encoder_layers", 32);
    for (int i = 0; i < layers; i++)
        x = pre_norm_layer(scope_layer(s, "layers", i), &c, x);
    output_embeddings(s, "proj", layer_norm(s, "ln_post", average_pairs(s, x), c.eps));
}

static void read_markers(scope s, struct config *json, struct markers all[MEDIA_KINDS])
{
    struct markers markers;
    markers.opening = config_marker(s, json, "audio_start_token_id", "");
    markers.closing = config_marker(s, json, "audio_end_token_id", "");
    markers.placeholder = config_marker(s, json, "audio_token_index", "audio_token_id");
    all[MEDIA_AUDIO] = markers;

    /* Some files lack these two, which only a template without parts needs. */
    markers.opening = config_count_or(json, "vision_start_token_id", NO_MARKER);
    markers.closing = config_count_or(json, "vision_end_token_id", NO_MARKER);
    markers.placeholder = config_marker(s, json, "image_token_index", "image_token_id");
    all[MEDIA_IMAGE] = markers;
    markers.placeholder = config_marker(s, json, "video_token_index", "video_token_id");
    all[MEDIA_VIDEO] = markers;
}

static void describe_thinker(scope root, struct config *json)
{
    struct config vision = config_section(json, "vision_config");
    struct config audio = config_section(json, "audio_config");
    const int64_t token = 28 * 28;
    scope parts = qwen_vl_language(root, json);
    qwen_vl_vision(parts, &vision, (struct pixel_range){128 * token, 768 * token});
    audio_tower(parts, &audio);

    struct senses *senses = scope_senses(root);
    read_markers(root, json, senses->markers);
    senses->ticks_per_second = config_factor_or(json, "position_id_per_seconds", 25);
    const double ticks = senses->ticks_per_second * config_factor_or(json, "seconds_per_chunk", 2);
    senses->chunk_ticks = (int)MIN_OF(ticks, MAX_CONFIG_SIZE);
}

static void describe(scope root, struct config *json)
{
    ignore_module(root, "talker");
    ignore_module(root, "token2wav");

    /* A thinker that is saved by itself may keep the names that it had in the whole. */
    const bool is_whole = config_has(json, "thinker_config");
    const bool has_prefix = is_whole || scope_has(root, "thinker.model.norm.weight");
    struct config thinker = is_whole ? config_section(json, "thinker_config") : *json;
    describe_thinker(has_prefix ? scope_in(root, "thinker") : root, &thinker);
}

const struct model_family qwen2_5_omni_family = {
    "Qwen2_5OmniModel|Qwen2_5OmniForConditionalGeneration|"
    "Qwen2_5OmniThinkerForConditionalGeneration",
    "qwen2_5_omni|qwen2_5_omni_thinker", describe};
