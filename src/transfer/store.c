/* Maps the model's KV heads to a rank's, and a prompt's tiles to blocks. */
#include "transfer/store.h"

struct store store_create(const struct backend *backend, const struct step_limits *limits)
{
    const struct plan *plan = backend->plan, *whole = plan_whole(plan);
    struct store store = {backend, limits->cache_groups, limits->block_size / TILE_TOKENS};
    int first_heads[MAX_CACHE_GROUPS] = {0};
    for (int group = 0; group < store.groups; group++) {
        store.tile_bytes[group] = backend->table->tile_bytes(backend, group);
        first_heads[group] = store.head_count;
        store.head_count += whole->cache_groups[group].heads;
    }

    store.heads = memory_alloc(store.head_count, sizeof *store.heads);
    for (size_t i = 0; i < plan->ops.count; i++) {
        const struct op *op = &plan->ops.items[i];
        if (op->kind != OP_ATTENTION || op->attention.bidirectional)
            continue;
        const struct op *origin = plan->whole ? &whole->ops.items[op->origin] : op;
        const int first =
            first_heads[op->cache_group] + origin->cache_head + op->attention.first_kv_head;
        for (int j = 0; j < plan->values.items[op->inputs[1]].axis.count; j++)
            store.heads[first + j] = (struct stored_head){
                .is_here = true, .group = op->cache_group, .index = op->cache_head + j};
    }
    return store;
}

void store_free(struct store *store)
{
    free(store->heads);
}

void store_write_card(const struct store *store, struct str address, struct buffer *card)
{
    int_array heads = {0};
    for (int head = 0; head < store->head_count; head++) {
        if (store->heads[head].is_here)
            array_push(&heads, head);
    }
    const struct card sizes = {(uint32_t)address.size, (uint32_t)heads.count};
    buffer_append(card, STR_OF_ITEMS(&sizes, 1));
    buffer_append(card, address);
    buffer_append(card, STR_OF_ITEMS(heads.items, heads.count));
    array_free(&heads);
}

struct holding *store_take_holding(const struct store *store, struct str *order)
{
    struct holding front;
    memcpy(&front, order->data, sizeof front);
    const size_t size = sizeof front + sizeof(int32_t) * store->groups * front.entries;
    struct holding *holding = memory_alloc(1, size);
    str_take(order, holding, size);
    return holding;
}

bool store_find(const struct store *store, const struct holding *holding, struct tile_name name,
                struct cache_tile *tile)
{
    if (name.head < 0 || name.head >= store->head_count || !store->heads[name.head].is_here)
        return false;
    const struct stored_head *head = &store->heads[name.head];
    if (name.tile < holding->first_tiles[head->group] ||
        name.tile >= DIVIDE_UP(holding->tokens, TILE_TOKENS))
        return false;

    const int32_t *table = (const int32_t *)(holding + 1) + head->group * holding->entries;
    *tile = (struct cache_tile){
        .group = head->group,
        .block = table[name.tile / store->tiles_per_block],
        .head = head->index,
        .index = name.tile % store->tiles_per_block,
        .tokens = MIN_OF(holding->tokens - name.tile * TILE_TOKENS, TILE_TOKENS),
    };
    return true;
}
