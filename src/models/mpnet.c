/* MPNet: RoBERTa without token types, whose attention has a learned bias for each head and each
 * range of distances. All layers share that table. */
#include "models/bert.h"

enum {
    BUCKETS = 32, /* transformers uses so many, whatever the config says */
    EXACT_DISTANCES = BUCKETS / 4,
};

static const struct bert_names names = {
    .layers = "encoder.layer",
    .query = "attention.attn.q",
    .key = "attention.attn.k",
    .value = "attention.attn.v",
    .mixed = "attention.attn.o",
    .attention_norm = "attention.LayerNorm",
    .inner = "intermediate.dense",
    .outer = "output.dense",
    .output_norm = "output.LayerNorm",
};

/* Half of the buckets are for keys after the query. Past the exact distances, each starts at √2
 * times the distance of the one before. */
static int bucket_of(int distance)
{
    const int64_t square = (int64_t)distance * distance;
    int bucket = MIN_OF(abs(distance), EXACT_DISTANCES);
    for (int start = 2 * EXACT_DISTANCES * EXACT_DISTANCES;
         square >= start && bucket < BUCKETS / 2 - 1; start *= 2)
        bucket++;
    return distance > 0 ? BUCKETS / 2 + bucket : bucket;
}

static void describe(scope root, struct config *json)
{
    struct bert c = bert_read_config(json);
    c.token_types = 0;
    c.padding_token = 1;
    if (config_size_or(json, "relative_attention_num_buckets", BUCKETS) != BUCKETS)
        config_refuse(json, "relative_attention_num_buckets must be %d", BUCKETS);

    scope s = bert_scope(root, "mpnet");
    ignore_module(s, "pooler");
    c.attention.bias =
        distance_bias(s, "encoder.relative_attention_bias", BUCKETS, c.heads, bucket_of);
    roberta_output(root, &c, bert_encode(s, &c, &names));
}

const struct model_family mpnet_family = {"MPNetModel", "mpnet", describe};
