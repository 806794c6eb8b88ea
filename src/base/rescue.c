/* Finds a thread without a core by its CPU clock, and moves it by narrowing its affinity. */
#include "base/rescue.h"

#include <sched.h>

#include "base/clock.h"

enum state {
    OFF_DUTY,
    ON_DUTY,
    EXAMINED, /* another thread has the duty's fields, and its own thread may not leave */
    PULLED,
};

/* Between two looks at a thread's clock. */
static const double look_seconds = 20e-6;

void rescue_begin_duty(struct duty *duty)
{
    duty->thread = pthread_self();
    duty->core = sched_getcpu();
    duty->checked_at = duty->used_then = 0;
    atomic_store_explicit(&duty->state, ON_DUTY, memory_order_release);
}

bool rescue_end_duty(struct duty *duty)
{
    for (int state = ON_DUTY; !atomic_compare_exchange_strong(&duty->state, &state, OFF_DUTY);) {
        if (state == PULLED) {
            duty->state = OFF_DUTY;
            return true;
        }
        state = ON_DUTY;
        sched_yield();
    }
    return false;
}

static bool move(pthread_t thread, int core)
{
    cpu_set_t allowed, one = {0};
    if (core < 0 || pthread_getaffinity_np(thread, sizeof allowed, &allowed) != 0 ||
        !CPU_ISSET(core, &allowed))
        return false;
    CPU_SET(core, &one);
    if (pthread_setaffinity_np(thread, sizeof one, &one) != 0)
        return false;

    /* That fails only if a cpuset has just lost all those cores, and Linux then resets the mask. */
    pthread_setaffinity_np(thread, sizeof allowed, &allowed);
    return true;
}

static bool stands_still(struct duty *duty)
{
    const double now = clock_seconds();
    clockid_t clock;
    struct timespec time;
    if (now - duty->checked_at < look_seconds || pthread_getcpuclockid(duty->thread, &clock) != 0 ||
        clock_gettime(clock, &time) != 0)
        return false;
    const double used = (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
    const bool is_same = used == duty->used_then;
    duty->checked_at = now;
    duty->used_then = used;
    return is_same;
}

int rescue_pull(struct duty *duty)
{
    int state = ON_DUTY;
    if (duty->state != ON_DUTY || !atomic_compare_exchange_strong(&duty->state, &state, EXAMINED))
        return -1;
    const int theirs = duty->core, ours = sched_getcpu();
    const bool pulls = theirs != ours && stands_still(duty) && move(duty->thread, ours);
    duty->state = pulls ? PULLED : ON_DUTY;
    return pulls ? theirs : -1;
}

void rescue_go_to(int core)
{
    move(pthread_self(), core);
}
