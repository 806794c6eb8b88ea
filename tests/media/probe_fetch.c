/* probe_fetch [-p LOCAL_PATH] [-d DOMAIN]... [-m MAX_BYTES] [-s SECONDS] [-c CANCEL_SECONDS] [-b]
 *     [-r ROOM_IN_THE_BUDGET]
 * fetches the URL on standard input, or with -b decodes it as base64. It prints "bytes " and the
 * bytes, or "KIND MESSAGE". It aborts if what the buffer held before is harmed. */
#include <assert.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/memory.h"
#include "media/fetch.h"

static const char *const kinds[ERROR_SYSTEM + 1] = {
    [ERROR_INVALID] = "invalid",
    [ERROR_TOO_LARGE] = "too-large",
    [ERROR_OVERLOADED] = "overloaded",
};

static atomic_bool cancelled;

static void on_alarm(int signal)
{
    cancelled = true;
}

static void answer(struct fetch fetch, bool is_base64)
{
    struct buffer bytes = {0};
    buffer_append(&bytes, STR("bytes "));
    struct error error = {0};
    if (is_base64 ? fetch_base64(fetch.url, fetch.max_bytes, &bytes, &error)
                  : fetch_bytes(fetch, &bytes, &error)) {
        assert(error.kind == ERROR_NONE);
        fwrite(bytes.data, 1, bytes.size, stdout);
    } else {
        assert(str_equal(buffer_str(&bytes), STR("bytes ")));
        printf("%s %s", kinds[error.kind] ? kinds[error.kind] : "other", error.message);
    }
    assert(!fetch.budget || fetch.budget->used == bytes.size - strlen("bytes "));
    buffer_free(&bytes);
}

int main(int argc, char **argv)
{
    struct buffer url = {0};
    for (int byte; (byte = getchar()) != EOF;)
        buffer_append_byte(&url, (char)byte);

    const char **domains = memory_alloc(argc, sizeof *domains);
    struct fetch_rules rules = {.domains = domains};
    struct fetch fetch = {buffer_str(&url), &rules, .max_bytes = 1 << 20, .seconds = 30};
    struct fetch_budget budget = {0};
    bool is_base64 = false;
    for (int option; (option = getopt(argc, argv, "p:d:m:s:c:r:b")) != -1;) {
        is_base64 |= option == 'b';
        if (option == 'p')
            rules.local_path = optarg;
        if (option == 'd')
            domains[rules.domain_count++] = optarg;
        if (option == 'm')
            fetch.max_bytes = strtoul(optarg, NULL, 10);
        if (option == 's')
            fetch.seconds = strtod(optarg, NULL);
        if (option == 'r') {
            budget.limit = strtoul(optarg, NULL, 10);
            fetch.budget = &budget;
        }
        if (option == 'c') {
            fetch.cancelled = &cancelled;
            signal(SIGALRM, on_alarm);
            ualarm((useconds_t)(strtod(optarg, NULL) * 1e6), 0);
        }
    }
    answer(fetch, is_base64);
    free(domains);
    buffer_free(&url);
}
