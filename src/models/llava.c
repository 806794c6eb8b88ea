/* LLaVA 1.5: Llama, which reads the states of one of CLIP's layers through two linears. */
#include "models/llama.h"
#include "models/pre_norm.h"
#include "plan/describe_media.h"

/* The states after `used` of its layers. */
static value clip(scope s, struct config *json, int used)
{
    struct pre_norm c = {.key_bias = true,
                         .attention_norm = "layer_norm1",
                         .mlp_norm = "layer_norm2",
                         .fc1 = "mlp.fc1",
                         .fc2 = "mlp.fc2"};
    c.hidden = axis_hidden(config_size_or(json, "hidden_size", 768));
    c.inner = axis_inner(config_size_or(json, "intermediate_size", 3072));
    c.heads = axis_split(s, c.hidden.count, config_size_or(json, "num_attention_heads", 12));
    c.activation = config_activation_or(json, "hidden_act", "quick_gelu");
    c.eps = (float)config_float_or(json, "layer_norm_eps", 1e-5);

    const struct sight *sight = &scope_senses(s)->sight;
    const int64_t across = sight->side / sight->patch;
    const int rows = (int)MIN_OF(across * across + 1, MAX_CONFIG_SIZE);
    scope embeddings = scope_in(s, "embeddings");
    value x = embed_patches(embeddings, "patch_embedding", c.hidden);
    x = add(s, x, embed_class(embeddings, "class_embedding", c.hidden));
    x = add(s, x, embed_positions(embeddings, "position_embedding", rows, c.hidden));
    x = layer_norm(scope_biased(s, true), "pre_layrnorm", x, c.eps);

    const int layers = config_layers_or(json, "num_hidden_layers", 12);
    for (int i = 0; i < layers; i++) {
        scope layer = scope_layer(s, "encoder.layers", i);
        if (i < used)
            x = pre_norm_layer(layer, &c, x);
        else
            ignore_module(layer, "");
    }
    ignore_module(s, "post_layernorm");
    ignore_tensors(s, "embeddings.position_ids");
    return x;
}

static void tower(scope s, struct config *json, int width)
{
    struct config vision = config_section(json, "vision_config");
    config_require(&vision, "model_type", "clip_vision_model");
    config_require(json, "vision_feature_select_strategy", "default");
    struct sight shapes = {.merge = 1, .slice_frames = 1, .class_rows = 1};
    shapes.patch = config_size_or(&vision, "patch_size", 32);
    shapes.side = config_size_or(&vision, "image_size", 224);
    s = scope_sight(s, shapes);

    /* transformers 5 has one level of names less. */
    scope body = scope_in(s, "vision_tower");
    if (!scope_has(body, "pre_layrnorm.weight"))
        body = scope_in(body, "vision_model");
    const int states = config_layers_or(&vision, "num_hidden_layers", 12) + 1;
    value x = clip(body, &vision, config_index_or(json, "vision_feature_layer", states, -2));

    s = scope_biased(scope_in(s, "multi_modal_projector"),
                     config_bool_or(json, "multimodal_projector_bias", true));
    x = linear(s, "linear_1", drop_class(s, x), axis_inner(width));
    x = activate(s, x, config_activation(json, "projector_hidden_act"));
    output_embeddings(s, "linear_2", x);
}

static void describe(scope root, struct config *json)
{
    struct config text = config_section(json, "text_config");
    config_require(&text, "model_type", "llama");
    struct llama c =
        llama_read_config(&text, (struct llama_defaults){.max_positions = 2048, .is_nested = true});
    c.qkv_bias = c.output_bias = config_bool_or(&text, "attention_bias", false);
    c.mlp_bias = config_bool_or(&text, "mlp_bias", false);
    c.tied_embeddings |= config_bool_or(json, "tie_word_embeddings", false);

    /* Some fine-tunes have the names that transformers uses in memory. */
    const bool renamed = scope_has(root, "model.language_model.norm.weight");
    scope parts = renamed ? scope_in(root, "model") : root;
    scope language = scope_in(parts, "language_model");
    if (renamed)
        llama_describe_within(root, language, &text, &c);
    else
        llama_describe(language, &text, &c);

    if (scope_wants_tower(parts, TOWER_SIGHT)) {
        tower(parts, json, c.hidden);
    } else {
        ignore_module(parts, "vision_tower");
        ignore_module(parts, "multi_modal_projector");
    }
    scope_senses(root)->markers[MEDIA_IMAGE] = (struct markers){
        NO_MARKER, config_marker(root, json, "image_token_index", "image_token_id"), NO_MARKER};
}

const struct model_family llava_family = {"LlavaForConditionalGeneration", "llava", describe};
