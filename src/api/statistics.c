/* Histograms with vLLM's buckets, on which dashboards and alerts depend. */
#include "api/statistics.h"

#include <pthread.h>

#include "base/clock.h"

struct statistics {
    pthread_mutex_t lock;
    struct figures figures;
    double token_bounds[MAX_HISTOGRAM_BOUNDS];
};

static const double first_token_bounds[] = {0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1,
                                            0.25,  0.5,   0.75, 1,    2.5,  5,    7.5,  10,
                                            20,    40,    80,   160,  640,  2560};
static const double gap_bounds[] = {0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5,
                                    0.75, 1,     2.5,  5,     7.5, 10,   20,  40,  80};
static const double request_bounds[] = {0.3, 0.5, 0.8, 1,  1.5, 2,   2.5, 5,   10,   15,  20,
                                        30,  40,  50,  60, 120, 240, 480, 960, 1920, 7680};
static const double sample_bounds[] = {1, 2, 5, 10, 20};

/* 1, 2, 5, 10 and so on, up to the context. */
static struct histogram token_histogram(double *bounds, int max_model_len)
{
    int count = 0;
    for (int64_t bound = 1; bound <= max_model_len; count++) {
        bounds[count] = (double)bound;
        bound = count % 3 == 1 ? bound / 2 * 5 : bound * 2;
    }
    return (struct histogram){bounds, count};
}

struct statistics *statistics_create(int max_model_len)
{
    struct statistics *statistics = memory_alloc(1, sizeof *statistics);
    pthread_mutex_init(&statistics->lock, NULL);

    const struct histogram tokens = token_histogram(statistics->token_bounds, max_model_len);
    statistics->figures = (struct figures){{
        [MEASURE_FIRST_TOKEN] = HISTOGRAM_OF(first_token_bounds),
        [MEASURE_TOKEN_GAP] = HISTOGRAM_OF(gap_bounds),
        [MEASURE_TIME_PER_TOKEN] = HISTOGRAM_OF(gap_bounds),
        [MEASURE_END_TO_END] = HISTOGRAM_OF(request_bounds),
        [MEASURE_QUEUE] = HISTOGRAM_OF(request_bounds),
        [MEASURE_INFERENCE] = HISTOGRAM_OF(request_bounds),
        [MEASURE_PREFILL] = HISTOGRAM_OF(request_bounds),
        [MEASURE_DECODE] = HISTOGRAM_OF(request_bounds),
        [MEASURE_PROMPT_TOKENS] = tokens,
        [MEASURE_OUTPUT_TOKENS] = tokens,
        [MEASURE_MAX_TOKENS] = tokens,
        [MEASURE_LONGEST_OUTPUT] = tokens,
        [MEASURE_SAMPLES] = HISTOGRAM_OF(sample_bounds),
    }};
    return statistics;
}

void statistics_free(struct statistics *statistics)
{
    pthread_mutex_destroy(&statistics->lock);
    free(statistics);
}

static void add(struct statistics *statistics, enum measure measure, double value)
{
    histogram_add(&statistics->figures.histograms[measure], value);
}

void statistics_add_token(struct statistics *statistics, struct timeline *timeline)
{
    const double now = clock_seconds();
    pthread_mutex_lock(&statistics->lock);
    if (timeline->output_tokens++ == 0) {
        timeline->first_token = now;
        add(statistics, MEASURE_FIRST_TOKEN, now - timeline->arrived);
    } else {
        add(statistics, MEASURE_TOKEN_GAP, now - timeline->last_token);
    }
    pthread_mutex_unlock(&statistics->lock);
    timeline->last_token = now;
}

static void add_timeline(struct statistics *statistics, const struct timeline *timeline)
{
    const double now = clock_seconds();
    const double first_token = timeline->output_tokens > 0 ? timeline->first_token : now;
    add(statistics, MEASURE_END_TO_END, now - timeline->arrived);
    add(statistics, MEASURE_QUEUE, timeline->started - timeline->queued);
    add(statistics, MEASURE_INFERENCE, now - timeline->started);
    add(statistics, MEASURE_PREFILL, first_token - timeline->started);
    add(statistics, MEASURE_DECODE, now - first_token);
    add(statistics, MEASURE_TIME_PER_TOKEN,
        timeline->output_tokens > 1 ? (now - first_token) / (timeline->output_tokens - 1) : 0);

    add(statistics, MEASURE_PROMPT_TOKENS, timeline->prompt_tokens);
    add(statistics, MEASURE_OUTPUT_TOKENS, timeline->output_tokens);
    add(statistics, MEASURE_MAX_TOKENS, timeline->max_tokens);
}

void statistics_add_choice(struct statistics *statistics, const struct timeline *timeline,
                           enum finish_reason finish)
{
    pthread_mutex_lock(&statistics->lock);
    statistics->figures.finished[finish]++;
    if (finish == FINISH_STOP || finish == FINISH_LENGTH)
        add_timeline(statistics, timeline);
    pthread_mutex_unlock(&statistics->lock);
}

void statistics_add_prompt(struct statistics *statistics, int samples, int longest_output)
{
    pthread_mutex_lock(&statistics->lock);
    add(statistics, MEASURE_SAMPLES, samples);
    add(statistics, MEASURE_LONGEST_OUTPUT, longest_output);
    pthread_mutex_unlock(&statistics->lock);
}

struct figures statistics_read(struct statistics *statistics)
{
    pthread_mutex_lock(&statistics->lock);
    const struct figures figures = statistics->figures;
    pthread_mutex_unlock(&statistics->lock);
    return figures;
}
