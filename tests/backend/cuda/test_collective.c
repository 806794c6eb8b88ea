/* A collective of one member, which the real NCCL allows on one GPU: it shows that nccl.h matches
 * the library, and that graphs capture its calls. test_bits.py has several members. */
#include "backend/cuda/collective.h"
#include "unit.h"

enum {
    WORDS = 1000
};

struct buffers {
    uint32_t own[WORDS], gathered[WORDS + 1], sums[WORDS + 1];
};

static void exchange(struct collective *collective, struct buffers *there)
{
    collective_gather(collective, there->gathered, there->own, WORDS);
    collective_add(collective, there->sums, there->gathered, WORDS);
}

/* As floats, many of the words are NaNs. */
static void fill(struct gpu *gpu, struct buffers *there, struct buffers *here, uint32_t seed)
{
    *here = (struct buffers){0};
    for (uint32_t i = 0; i < WORDS; i++)
        here->own[i] = (i + seed) * 0x9e3779b9u | (i % 2 ? 0x7f800000 : 0);
    gpu_copy(gpu, there, here, sizeof *here);
}

static void check(struct gpu *gpu, const struct buffers *there, struct buffers *here)
{
    struct error error = {0};
    gpu_copy(gpu, here, there, sizeof *here);
    if (!gpu_check(gpu, &error))
        fail_msg("%s", error.message);
    assert_memory_equal(here->gathered, here->own, sizeof here->own);
    assert_memory_equal(here->sums, here->own, sizeof here->own);
    assert_int_equal(here->gathered[WORDS] | here->sums[WORDS], 0);
}

TEST(words_arrive_unchanged_at_once_and_from_a_graph)
{
    struct error error = {0};
    struct gpu *gpu = gpu_open(0, &error);
    struct collective *collective = gpu ? collective_create(gpu, &error) : NULL;
    if (!collective)
        fail_msg("%s", error.message);
    collective_join(collective, collective_make_name(collective), 0, 1);
    struct buffers here, *there = gpu_alloc(gpu, sizeof here, "words", &error);

    fill(gpu, there, &here, 0);
    exchange(collective, there);
    check(gpu, there, &here);

    gpu_capture(gpu);
    exchange(collective, there);
    struct gpu_graph *graph = gpu_end_capture(gpu);
    for (uint32_t seed = 1; seed < 3; seed++) {
        fill(gpu, there, &here, seed);
        gpu_replay(gpu, graph);
        check(gpu, there, &here);
    }

    gpu_graph_free(gpu, graph);
    collective_free(collective);
    gpu_free(gpu, there);
    gpu_close(gpu);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(words_arrive_unchanged_at_once_and_from_a_graph),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
