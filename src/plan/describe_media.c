/* Records towers, each into a plan of its own. */
#include "plan/describe_media.h"

#include "checkpoint/processor.h"
#include "plan/recorder.h"

enum {
    TAPS = 3,
    MAX_PATCH_SHAPE = 64, /* of a patch's side, of its frames, and of a token's side */
    MAX_BANDS = 512,
};

static struct plan *language_of(scope s)
{
    return s.recorder->language ? s.recorder->language->plan : s.recorder->plan;
}

struct senses *scope_senses(scope s)
{
    struct plan *plan = language_of(s);
    if (!plan->senses)
        plan->senses = arena_alloc(&plan->arena, 1, sizeof *plan->senses);
    return plan->senses;
}

int32_t config_marker(scope s, struct config *json, const char *key, const char *alias)
{
    key = config_key(json, key, alias);
    const int id = config_count_or(json, key, NO_MARKER);
    if (id == NO_MARKER || id >= language_of(s)->vocab_size)
        config_refuse(json, "%s must be a token id below %d", key, language_of(s)->vocab_size);
    return id;
}

bool scope_wants_tower(scope s, enum tower_kind kind)
{
    const struct plan *plan = language_of(s);
    scope_senses(s);
    return plan->pooler.task == TASK_GENERATE && !plan->skips_towers[kind];
}

static scope start_tower(scope s, enum tower_kind kind)
{
    struct plan *language = language_of(s);
    struct plan *tower = language->towers[kind] = arena_alloc(&language->arena, 1, sizeof *tower);
    tower->padding_token = NO_PADDING_TOKEN;
    tower->bidirectional = true;
    plan_add_value(tower, axis_hidden(1), ROWS_TOKENS);

    struct recorder *recorder = arena_alloc(&language->arena, 1, sizeof *recorder);
    *recorder = (struct recorder){tower, s.recorder->checkpoint, s.recorder->config,
                                  .language = s.recorder};
    return (scope){recorder, s.path};
}

scope scope_sight(scope s, struct sight shapes)
{
    struct senses *senses = scope_senses(s);
    if (MAX_OF(shapes.patch, MAX_OF(shapes.merge, shapes.slice_frames)) > MAX_PATCH_SHAPE ||
        shapes.side % shapes.patch != 0) {
        config_refuse(&s.recorder->config,
                      "a patch's sizes must be at most %d, and it must divide image_size",
                      MAX_PATCH_SHAPE);
        shapes = (struct sight){1, 1, 1};
    }
    senses->sight = shapes;
    senses->takes[MEDIA_IMAGE] = true;
    senses->takes[MEDIA_VIDEO] = shapes.side == 0;
    if (!recorder_failed(s))
        processor_read_sight(&senses->sight, s.recorder->checkpoint, s.recorder->config.error);
    return start_tower(s, TOWER_SIGHT);
}

scope scope_hearing(scope s, struct hearing shapes)
{
    struct senses *senses = scope_senses(s);
    if (shapes.chunk_frames % FRAMES_PER_TOKEN != 0 || shapes.mel.bands > MAX_BANDS)
        config_refuse(&s.recorder->config, "n_window must be even, and num_mel_bins at most %d",
                      MAX_BANDS);
    senses->hearing = shapes;
    senses->takes[MEDIA_AUDIO] = true;
    if (!recorder_failed(s))
        processor_read_hearing(&senses->hearing, s.recorder->checkpoint, s.recorder->config.error);
    return start_tower(s, TOWER_HEARING);
}

static value in_rows(scope s, value x, enum row_space rows)
{
    if (x.index != NO_VALUE)
        s.recorder->plan->values.items[x.index].rows = rows;
    return x;
}

static value given(scope s, int width, enum row_space rows)
{
    return in_rows(s, recorder_add(s, (struct op){OP_GIVEN}, axis_hidden(width)), rows);
}

static value regroup(scope s, value x, struct regrouping how, enum row_space rows)
{
    const int64_t width =
        (int64_t)recorder_axis(s, x).count * (how.way == REGROUP_AVERAGE ? 1 : how.count);
    if (width > MAX_CONFIG_SIZE)
        config_refuse(&s.recorder->config, "the tower is too wide");
    const struct op op = {OP_REGROUP, .inputs = {x.index}, .regrouping = how};
    return in_rows(s, recorder_add(s, op, axis_hidden((int)width)), rows);
}

/* A linear whose matrix is stored with more than two axes. */
static value convolve(scope module, value x, const int *shape)
{
    struct weight weight = {recorder_take_as_matrix(module, "weight", shape, shape[0]),
                            .inputs = recorder_axis(module, x).count, .columns = shape[0],
                            .module = module.path};
    if (module.biased)
        weight.bias = recorder_take(module, "bias", 0, shape[0]);
    const struct op op = {OP_LINEAR, .inputs = {x.index}, .weights = {weight}, .weight_count = 1};
    return recorder_add(module, op, axis_hidden(shape[0]));
}

value embed_patches(scope s, const char *name, struct axis hidden)
{
    const struct sight *sight = &scope_senses(s)->sight;
    const int side = sight->patch, frames = sight->slice_frames;
    const int still[] = {hidden.count, 3, side, side, 0};
    const int moving[] = {hidden.count, 3, frames, side, side, 0};
    value patches = given(s, 3 * frames * side * side, ROWS_TOKENS);
    return convolve(scope_in(s, name), patches, sight->side ? still : moving);
}

value embed_class(scope s, const char *tensor, struct axis hidden)
{
    const struct weight table = {recorder_take_as_matrix(s, tensor, (int[]){hidden.count, 0}, 1),
                                 .inputs = hidden.count, .columns = 1,
                                 .module = scope_in(s, tensor).path};
    return recorder_add(s, (struct op){OP_EMBED_POSITIONS, .weights = {table}, .weight_count = 1},
                        hidden);
}

static value convolve_frames(scope module, value x, int step, struct axis hidden)
{
    const int shape[] = {hidden.count, recorder_axis(module, x).count, TAPS, 0};
    const struct regrouping how = {TAPS, .first = -1, .step = step, .way = REGROUP_INTERLEAVE};
    return convolve(module, regroup(module, x, how, step == 1 ? ROWS_GIVEN : ROWS_TOKENS), shape);
}

value embed_frames(scope s, const char *name, struct axis hidden)
{
    value features = given(s, scope_senses(s)->hearing.mel.bands, ROWS_GIVEN);
    return convolve_frames(scope_in(s, name), features, 1, hidden);
}

value embed_frame_pairs(scope s, const char *name, value x, struct axis hidden)
{
    return convolve_frames(scope_in(s, name), x, 2, hidden);
}

value sinusoids(scope s, struct axis hidden)
{
    if (hidden.count % 2 != 0 || hidden.count < 4)
        config_refuse(&s.recorder->config, "sinusoids need an even width of at least 4");
    return recorder_add(s, (struct op){OP_SINUSOIDS}, hidden);
}

value join_patches(scope s, value x)
{
    const int count = scope_senses(s)->sight.merge * scope_senses(s)->sight.merge;
    return regroup(s, x, (struct regrouping){count, .step = count}, ROWS_OUTPUTS);
}

value average_pairs(scope s, value x)
{
    return regroup(s, x, (struct regrouping){2, .step = 2, .way = REGROUP_AVERAGE}, ROWS_OUTPUTS);
}

value drop_class(scope s, value x)
{
    const struct regrouping how = {1, .first = scope_senses(s)->sight.class_rows, .step = 1};
    return regroup(s, x, how, ROWS_OUTPUTS);
}

void output_embeddings(scope s, const char *name, value x)
{
    const int width = s.recorder->language->embedding.inputs;
    s.recorder->plan->result = linear(s, name, x, axis_hidden(width)).index;
}
