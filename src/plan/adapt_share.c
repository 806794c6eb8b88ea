/* Cuts an adapter's changes down to one rank's ops and columns. */
#include "plan/adapt.h"

/* `change` has the rank's weight and columns, and still the whole model's replacements. */
static void add_slice(struct adaptation *own, struct change change)
{
    const replacement_array all = change.replacements;
    const int skipped = change.weight ? change.weight->skipped : 0;
    change.replacements = (replacement_array){0};
    for (size_t i = 0; i < all.count; i++) {
        struct replacement item = all.items[i];
        item.index -= skipped;
        if (item.index >= 0 && item.index < change.columns)
            array_push(&change.replacements, item);
    }

    const bool changes_something = change.rank > 0 || change.bias || change.replacements.count > 0;
    if (!change.weight || (change.columns > 0 && changes_something))
        array_push(&own->changes, change);
}

void adaptation_divide(struct adaptation *own, const struct adaptation *whole,
                       const struct plan *part)
{
    own->vocab_size = whole->vocab_size;
    size_t index = 0;
    for (size_t i = 0; i < whole->changes.count; i++) {
        struct change change = whole->changes.items[i];
        while (index < part->ops.count && part->ops.items[index].origin < change.op)
            index++;
        const bool is_head = change.weight == &part->whole->head;
        if (is_head ? !part->head.matrix
                    : index == part->ops.count || part->ops.items[index].origin != change.op)
            continue;

        change.op = (int)index;
        if (is_head) {
            change.weight = &part->head;
            change.columns = plan_tokens_of(part, part->share.rank, change.columns).count;
        } else if (change.weight && !change.is_table) {
            change.weight = &part->ops.items[index].weights[change.part];
            change.columns = change.weight->columns;
        }
        add_slice(own, change);
    }
}
