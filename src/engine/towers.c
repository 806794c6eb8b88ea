/* Some pieces of one item make a step. It pauses between ops, and on the CPU within them, so even a
 * huge picture never keeps the engine's thread for long. No row's result depends on these cuts. */
#include "engine/towers.h"

#include "base/clock.h"
#include "base/log.h"
#include "engine/adapter.h"
#include "engine/ranks.h"
#include "media/piece.h"

enum {
    THREAD_ROWS = 384,          /* for each thread in one go, which pays for reading the weights */
    FULL_PACE_KEYS = 4096,      /* past so many keys, attention takes fewer rows in a go */
    MAX_PICTURE_TOKENS = 16384, /* which is also Qwen's limit */
    GPU_ROWS = 2048,            /* of pieces that fill a step together */
    USUAL_CACHE_BYTES = 1 << 30,
};

/* The step under way. */
struct pass {
    struct step *step; /* NULL for none */
    uint8_t key[ITEM_DIGEST_SIZE];
    int first_piece;
    size_t op;
    int row;
};

struct towers {
    const struct runner *runner;
    struct backend *backends[TOWER_KINDS];
    int focused_rows;
    int max_picture_tokens;
    size_t cache_bytes;
    struct pass passes[TOWER_KINDS];
    bool is_rested;
};

/* The rows of the largest piece. A picture may take a quarter of the spare memory, or half of what
 * a GPU has kept for the towers. */
static int choose_piece_rows(struct towers *towers, enum tower_kind kind)
{
    const struct runner *runner = towers->runner;
    const struct senses *senses = runner->plan.senses;
    if (kind == TOWER_HEARING)
        return senses->hearing.chunk_frames;

    const struct sight *sight = &senses->sight;
    const size_t row_floats =
        runner->plan.towers[kind]->floats_per_token + piece_input_width(senses, kind);
    const int patches = sight->merge * sight->merge, across = sight->side / sight->patch;
    const size_t room = runner->spare_memory / (runner->backend->own_memory ? 2 : 4);
    const size_t fitting = room / (row_floats * patches * sizeof(float));
    const size_t most = MIN_OF(runner->limits.sequence_length, MAX_PICTURE_TOKENS);
    towers->max_picture_tokens = across ? across * across : (int)MIN_OF(fitting, most);
    return sight->class_rows + towers->max_picture_tokens * patches;
}

static bool load_tower(struct runner *runner, enum tower_kind kind, struct error *error)
{
    struct towers *towers = runner->towers;
    struct backend *backend = towers->backends[kind];
    const int piece_rows = choose_piece_rows(towers, kind);

    /* Sound has two given rows for each of those that count in filling a step. */
    const int rows = MAX_OF(piece_rows, 2 * towers->focused_rows);
    const struct step_limits limits = {
        .tokens = rows,
        .sequences = rows,
        .adapters = MIN_OF(runner->limits.adapters, 1),
        .sequence_length = piece_rows,
        .focused_rows = towers->focused_rows,
    };
    if (!backend->table->load(backend, &limits, error))
        return false;
    runner->spare_memory -= MIN_OF(backend->buffer_bytes, runner->spare_memory);
    return true;
}

size_t towers_wanted_memory(const struct backend *backend, size_t spare_memory)
{
    const struct plan *plan = plan_whole(backend->plan);
    size_t weights = 0, values = 0;
    for (enum tower_kind kind = 0; kind < TOWER_KINDS; kind++) {
        const struct plan *tower = plan->towers[kind];
        if (!tower)
            continue;
        const struct sight *sight = &plan->senses->sight;
        const size_t rows = kind == TOWER_SIGHT && !sight->side
                                ? MAX_PICTURE_TOKENS * sight->merge * sight->merge
                                : 2 * GPU_ROWS;
        weights += backend->table->count_weights(backend, tower);
        values += rows * (tower->floats_per_token + piece_input_width(plan->senses, kind));
    }

    /* Twice the values leave room for the ops' scratch memory. */
    weights = MIN_OF(weights, spare_memory);
    return weights + MIN_OF(2 * values * sizeof(float), (spare_memory - weights) / 3);
}

bool towers_load(struct runner *runner, const struct engine_options *options, struct error *error)
{
    if (!runner->plan.towers[TOWER_SIGHT] && !runner->plan.towers[TOWER_HEARING])
        return true;
    const int threads = ranks_threads_in_all(options);
    struct towers *towers = runner->towers = memory_alloc(1, sizeof *towers);
    *towers = (struct towers){
        runner, .focused_rows = runner->backend->own_memory ? GPU_ROWS : THREAD_ROWS * threads};

    struct engine_options settled = runner_settle_device(runner, options);
    settled.gpu_memory_utilization = 0; /* the language model has taken it */
    settled.trace_path = NULL;
    settled.profile = false;
    size_t weights = 0;
    for (enum tower_kind kind = 0; kind < TOWER_KINDS; kind++) {
        if (!runner->plan.towers[kind])
            continue;
        towers->backends[kind] =
            runner_create_backend(runner->plan.towers[kind],
                                  (struct backend_options){.threads = threads}, &settled, error);
        if (!towers->backends[kind])
            return false;
        weights += towers->backends[kind]->weight_bytes;
    }
    if (weights > runner->spare_memory)
        return error_fail(error, ERROR_TOO_LARGE,
                          "the towers for media take %zu MiB, but only %zu MiB of memory are left; "
                          "lower --kv-cache-memory-bytes, or give --language-model-only",
                          weights >> 20, runner->spare_memory >> 20);
    runner->spare_memory -= weights;

    for (enum tower_kind kind = 0; kind < TOWER_KINDS; kind++) {
        if (towers->backends[kind] && !load_tower(runner, kind, error))
            return false;
    }
    const size_t usual = MIN_OF(runner_spare_host_memory(runner) / 8, USUAL_CACHE_BYTES);
    towers->cache_bytes = options->disable_media_cache ? 0
                          : options->media_cache_bytes ? options->media_cache_bytes
                                                       : usual;
    if (!runner->backend->own_memory)
        runner->spare_memory -= MIN_OF(towers->cache_bytes, runner->spare_memory);
    return true;
}

void towers_free(struct towers *towers)
{
    for (enum tower_kind kind = 0; kind < TOWER_KINDS; kind++) {
        if (towers->backends[kind])
            towers->backends[kind]->table->free(towers->backends[kind]);
        free(towers->passes[kind].step);
    }
    free(towers);
}

void towers_log_sizes(const struct towers *towers)
{
    const struct backend *sight = towers->backends[TOWER_SIGHT];
    const struct backend *hearing = towers->backends[TOWER_HEARING];
    const char *then = backend_log_separator(towers->runner->backend);
    if (sight)
        log_info("vision tower: weights %zu MiB%s buffers %zu MiB, for pictures of up to "
                 "%d tokens",
                 sight->weight_bytes >> 20, then, sight->buffer_bytes >> 20,
                 towers->max_picture_tokens);
    if (hearing)
        log_info("audio tower: weights %zu MiB%s buffers %zu MiB", hearing->weight_bytes >> 20,
                 then, hearing->buffer_bytes >> 20);
}

bool towers_check(const struct towers *towers, struct error *error)
{
    for (enum tower_kind kind = 0; kind < TOWER_KINDS; kind++) {
        if (towers->backends[kind] && !backend_check(towers->backends[kind], error))
            return false;
    }
    return true;
}

const struct backend *towers_backend(const struct towers *towers, enum tower_kind kind)
{
    return towers->backends[kind];
}

int towers_max_picture_tokens(const struct towers *towers)
{
    return towers->max_picture_tokens;
}

size_t towers_cache_bytes(const struct towers *towers)
{
    return towers->cache_bytes;
}

static void add_piece(struct step *step, const struct senses *senses, const struct media_item *item,
                      int piece)
{
    const struct piece_shape shape = piece_shape(senses, item, piece);
    struct piece_row *rows = memory_alloc(shape.rows, sizeof *rows);
    piece_fill(senses, item, piece, step_given(step, step->given_count), rows);
    for (int i = 0; i < shape.rows; i++) {
        step_tokens(step)[step->token_count + i] =
            (struct step_token){.position = rows[i].position,
                                .chunk = step->chunk_count,
                                .offsets = {rows[i].offsets[0], rows[i].offsets[1]},
                                .window = rows[i].window};
    }
    free(rows);

    step_chunks(step)[step->chunk_count++] = (struct step_chunk){
        .first_token = step->token_count,
        .token_count = shape.rows,
        .first_output = step->output_count,
        .output_count = shape.outputs,
        .first_given = step->given_count,
        .given_count = shape.inputs,
    };
    step->token_count += shape.rows;
    step->output_count += shape.outputs;
    step->given_count += shape.inputs;
}

/* Takes as many of the next pieces as one go has room for, and at least one. */
static void start_pass(struct towers *towers, struct tower_order order)
{
    const struct senses *senses = towers->runner->plan.senses;
    const int first = order.embedding->pieces_done;
    const struct piece_shape largest = piece_shape(senses, order.item, first);
    const int left = piece_count(senses, order.item) - first;
    const int count = MIN_OF(MAX_OF(towers->focused_rows / largest.rows, 1), left);
    const struct step_limits limits = {
        .tokens = count * largest.inputs,
        .sequences = count,
        .block_size = 1,
        .given_width = piece_input_width(senses, media_tower_of(order.item->kind)),
    };

    struct pass *pass = &towers->passes[media_tower_of(order.item->kind)];
    free(pass->step);
    *pass = (struct pass){step_create(&limits), .first_piece = first};
    memcpy(pass->key, order.embedding->key, ITEM_DIGEST_SIZE);
    for (int piece = first; piece < first + count; piece++)
        add_piece(pass->step, senses, order.item, piece);
}

static void finish_pass(struct pass *pass, struct backend *backend, struct embedding *embedding)
{
    const size_t width = embedding->width;
    if (!embedding->rows)
        embedding->rows = memory_resize(NULL, embedding->tokens, width * sizeof(float));
    const struct columns rows = {0, pass->step->output_count};
    backend->table->read(backend, backend->plan->result, rows,
                         embedding->rows + embedding->tokens_done * width);
    embedding->tokens_done += rows.count;
    embedding->pieces_done += pass->step->chunk_count;
    free(pass->step);
    pass->step = NULL;
}

static void take_a_go(const struct towers *towers, struct pass *pass, struct backend *backend)
{
    const struct op *op = &backend->plan->ops.items[pass->op];
    if (!backend->table->focus) {
        /* Waiting once a layer lets the deadline tell of the device, and not of its queue. */
        backend->table->ops[op->kind](backend, op);
        if (op->kind == OP_ATTENTION)
            backend->table->wait(backend);
        pass->op++;
        return;
    }

    const int keys = step_chunks(pass->step)->token_count;
    int most = towers->focused_rows;
    if (op->kind == OP_ATTENTION && !op->attention.in_windows)
        most /= DIVIDE_UP(keys, FULL_PACE_KEYS);

    const int rows = step_rows(pass->step, backend->plan->values.items[op->outputs[0]].rows);
    const int left = rows - pass->row, count = DIVIDE_UP(left, DIVIDE_UP(left, MAX_OF(most, 1)));
    backend->table->focus(backend, (struct columns){pass->row, count});
    backend->table->ops[op->kind](backend, op);
    pass->row = count == left ? 0 : pass->row + count;
    pass->op += count == left;
}

bool towers_have_begun(const struct towers *towers, struct tower_order order)
{
    const struct pass *pass = &towers->passes[media_tower_of(order.item->kind)];
    return pass->step && pass->first_piece == order.embedding->pieces_done &&
           memcmp(pass->key, order.embedding->key, ITEM_DIGEST_SIZE) == 0;
}

void towers_advance(struct towers *towers, struct tower_order order, double deadline)
{
    const enum tower_kind kind = media_tower_of(order.item->kind);
    const struct backend_adapter *const adapters[] = {
        NULL, order.adapter ? order.adapter->tower_weights[kind] : NULL};
    struct backend *backend = towers->backends[kind];
    struct pass *pass = &towers->passes[kind];
    towers->is_rested = false;
    if (!towers_have_begun(towers, order))
        start_pass(towers, order);
    for (int i = 0; i < pass->step->chunk_count; i++)
        step_chunks(pass->step)[i].adapter = adapters[1] != NULL;

    backend->table->begin(backend, pass->step, adapters);
    do
        take_a_go(towers, pass, backend);
    while (pass->op < backend->plan->ops.count && !towers->runner->interrupted &&
           clock_seconds() < deadline);
    if (pass->op == backend->plan->ops.count)
        finish_pass(pass, backend, order.embedding);
}

void towers_rest(struct towers *towers)
{
    for (enum tower_kind kind = 0; !towers->is_rested && kind < TOWER_KINDS; kind++) {
        free(towers->passes[kind].step);
        towers->passes[kind].step = NULL;
        if (towers->backends[kind] && towers->backends[kind]->table->rest)
            towers->backends[kind]->table->rest(towers->backends[kind]);
    }
    towers->is_rested = true;
}
