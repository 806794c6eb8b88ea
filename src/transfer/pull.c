/* Chooses a source for each head, and keeps a few questions open with each. */
#include "transfer/pull.h"

#include "base/clock.h"

enum {
    OPEN_QUESTIONS = 8, /* 2 MiB on the way, which fills 100 Gbit/s over 160 microseconds */
};

struct source {
    struct route *route;
    int_array heads;
    size_t next; /* counts through the heads of each tile in turn */
    int open;    /* questions */
};

static void ask(struct pull *pull, uint32_t index)
{
    struct source *source = pull->sources.items[index];
    const size_t heads = source->heads.count;
    const size_t end = heads * DIVIDE_UP(pull->holding->tokens, TILE_TOKENS);
    struct piece piece = {pull->receipt.id, index, .ticket = pull->ticket};
    char question[sizeof piece + PIECE_TILES * sizeof(struct tile_name)];
    size_t size = sizeof piece;

    for (size_t bytes = 0; source->next < end && piece.count < PIECE_TILES; source->next++) {
        const struct tile_name name = {source->heads.items[source->next % heads],
                                       (int32_t)(source->next / heads)};
        const int group = pull->store->heads[name.head].group;
        if (name.tile < pull->holding->first_tiles[group])
            continue;
        bytes += pull->store->tile_bytes[group];
        if (bytes > PIECE_BYTES && piece.count > 0)
            break;
        memcpy(question + size, &name, sizeof name);
        size += sizeof name;
        piece.count++;
    }
    if (piece.count == 0)
        return;
    memcpy(question, &piece, sizeof piece);
    fabric_ask(source->route, (struct str){question, size});
    source->open++;
}

/* Moves a card off the front, and gets from it the heads that have no source yet. */
static bool read_card(struct pull *pull, struct fabric *fabric, struct str *cards, bool *is_found)
{
    const struct store *store = pull->store;
    struct card card;
    if (!protocol_take(cards, &card, sizeof card) ||
        card.address_size + sizeof(int32_t) * card.head_count > cards->size)
        return false;
    const struct str address = str_slice(*cards, 0, card.address_size);
    *cards = str_slice(*cards, card.address_size, cards->size);

    struct source source = {0};
    for (uint32_t i = 0, head; i < card.head_count; i++) {
        str_take(cards, &head, sizeof head);
        if (head >= (uint32_t)store->head_count || !store->heads[head].is_here || is_found[head])
            continue;
        is_found[head] = true;
        array_push(&source.heads, (int32_t)head);
    }
    if (source.heads.count > 0) {
        source.route = fabric_dial(fabric, address);
        array_push(&pull->sources, memory_copy(&source, sizeof source));
    }
    return true;
}

static void find_sources(struct pull *pull, struct fabric *fabric, struct str cards)
{
    const struct store *store = pull->store;
    bool *is_found = memory_alloc(store->head_count, sizeof *is_found);
    while (read_card(pull, fabric, &cards, is_found))
        continue;

    const int tiles = DIVIDE_UP(pull->holding->tokens, TILE_TOKENS);
    for (int i = 0; i < store->head_count; i++) {
        const int group = store->heads[i].group;
        if (is_found[i])
            pull->missing += (tiles - pull->holding->first_tiles[group]) * store->tile_bytes[group];
        else if (store->heads[i].is_here)
            error_set(&pull->receipt.error, ERROR_INVALID, "none of its ranks has KV head %d", i);
    }
    free(is_found);
}

struct pull *pull_start(const struct store *store, struct fabric *fabric,
                        const struct port_order *order, struct str rest)
{
    struct pull *pull = memory_alloc(1, sizeof *pull);
    *pull = (struct pull){store, order->ticket, store_take_holding(store, &rest),
                          .receipt = {order->id}};
    find_sources(pull, fabric, rest);
    for (uint32_t i = 0; i < pull->sources.count && !pull->receipt.error.kind; i++) {
        for (int question = 0; question < OPEN_QUESTIONS; question++)
            ask(pull, i);
    }
    pull->started = clock_seconds();
    return pull;
}

void pull_accept(struct pull *pull, const struct piece *piece, struct str answer)
{
    const size_t bytes = piece_accept(pull->store, pull->holding, answer);
    if (bytes == 0 || bytes > pull->missing || piece->source >= pull->sources.count) {
        error_set(&pull->receipt.error, ERROR_UNAVAILABLE, "the lease ended in mid-transfer");
        return;
    }
    pull->missing -= bytes;
    pull->receipt.bytes += bytes;
    fabric_note_answer(pull->sources.items[piece->source]->route);
    pull->sources.items[piece->source]->open--;
    ask(pull, piece->source);
}

/* On a slow network our questions may wait long behind other pulls', and that is no silence. */
bool pull_has_ended(struct pull *pull, double timeout_seconds)
{
    bool is_waiting = false;
    for (size_t i = 0; i < pull->sources.count; i++) {
        struct route *route = pull->sources.items[i]->route;
        if (pull->sources.items[i]->open <= 0)
            continue;
        is_waiting = true;
        if (clock_seconds() - MAX_OF(fabric_last_answer(route), pull->started) > timeout_seconds)
            fabric_cut(route, "it was silent for too long (--kv-transfer-timeout)");
        if (fabric_failure(route))
            error_set(&pull->receipt.error, ERROR_UNAVAILABLE, "the transfer broke off: %s",
                      fabric_failure(route));
    }
    if (!is_waiting && pull->missing > 0)
        error_set(&pull->receipt.error, ERROR_UNAVAILABLE, "it sent too little");
    return pull->missing == 0 || pull->receipt.error.kind;
}

void pull_free(struct pull *pull)
{
    for (size_t i = 0; i < pull->sources.count; i++) {
        fabric_release(pull->sources.items[i]->route);
        array_free(&pull->sources.items[i]->heads);
        free(pull->sources.items[i]);
    }
    array_free(&pull->sources);
    free(pull->holding);
    free(pull);
}
