/* Pulling a thread that has no core. One that is blocked stands for it. */
#include <sched.h>
#include <semaphore.h>
#include <unistd.h>

#include "base/rescue.h"
#include "unit.h"

struct straggler {
    struct duty duty;
    pthread_t thread;
    cpu_set_t all;
    int cores[2]; /* its own, and the tester's */
    bool may_move, was_pulled;
    cpu_set_t afterwards;
    sem_t has_begun, may_end;
};

static void pin(int core)
{
    cpu_set_t one = {0};
    CPU_SET(core, &one);
    sched_setaffinity(0, sizeof one, &one);
}

static void *straggle(void *context)
{
    struct straggler *s = context;
    pin(s->cores[0]);
    rescue_begin_duty(&s->duty);
    if (s->may_move)
        sched_setaffinity(0, sizeof s->all, &s->all);
    sem_post(&s->has_begun);
    sem_wait(&s->may_end);
    s->was_pulled = rescue_end_duty(&s->duty);
    sched_getaffinity(0, sizeof s->afterwards, &s->afterwards);
    return NULL;
}

/* Returns what the last of some tries gave. */
static int try_to_pull(struct straggler *s, int tries)
{
    sched_getaffinity(0, sizeof s->all, &s->all);
    assert_true(CPU_COUNT(&s->all) >= 2);
    for (int core = 0, found = 0; found < 2; core++) {
        if (CPU_ISSET(core, &s->all))
            s->cores[found++] = core;
    }
    sem_init(&s->has_begun, 0, 0);
    sem_init(&s->may_end, 0, 0);
    pthread_create(&s->thread, NULL, straggle, s);
    pin(s->cores[1]);
    sem_wait(&s->has_begun);

    int left = -1;
    for (int i = 0; i < tries && left < 0; i++, usleep(1000))
        left = rescue_pull(&s->duty);
    assert_int_equal(rescue_pull(&s->duty), -1);
    sem_post(&s->may_end);
    pthread_join(s->thread, NULL);
    sched_setaffinity(0, sizeof s->all, &s->all);
    return left;
}

TEST(a_thread_that_stands_still_is_pulled_once_and_keeps_its_affinity)
{
    struct straggler s = {.may_move = true};
    const int left = try_to_pull(&s, 10000);
    assert_int_equal(left, s.cores[0]);
    assert_true(s.was_pulled && CPU_EQUAL(&s.afterwards, &s.all));
}

TEST(a_thread_is_not_pulled_to_where_it_may_not_run)
{
    struct straggler s = {.may_move = false};
    assert_int_equal(try_to_pull(&s, 20), -1);
    assert_true(!s.was_pulled && CPU_COUNT(&s.afterwards) == 1);
}

TEST(a_thread_off_duty_is_left_alone)
{
    struct duty duty = {0};
    assert_int_equal(rescue_pull(&duty), -1);
    rescue_begin_duty(&duty);
    assert_false(rescue_end_duty(&duty));
    assert_int_equal(rescue_pull(&duty), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_that_stands_still_is_pulled_once_and_keeps_its_affinity),
        cmocka_unit_test(a_thread_is_not_pulled_to_where_it_may_not_run),
        cmocka_unit_test(a_thread_off_duty_is_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
