/* Sums the time, the bytes and the arithmetic of each op over the layers and the steps. */
#include "backend/cpu/profile.h"

#include <ctype.h>
#include <math.h>

#include "backend/cpu/cache.h"
#include "backend/cpu/ceilings.h"
#include "base/clock.h"
#include "base/log.h"

/* The least that an op has to do. Values are not counted, since they mostly stay in cache. */
struct work {
    double bytes, operations;
    struct format format;
};

struct line {
    char name[48];
    double seconds;
    struct work work;
};

/* The ops' lines follow these. */
enum {
    LINE_OUTSIDE,
    LINE_HEAD,
    LINE_SAMPLER,
};

struct table {
    ARRAY(struct line) lines;
    int64_t steps, tokens;
};

struct profile {
    struct table decoding, reading, *current;
    int *op_lines;
    double last_time;
    ARRAY(struct step_chunk) last_chunks;
};

/* Ops that differ only in their layer's number share a line. */
static int find_line(struct table *table, const struct op *op)
{
    const char *module = op->name ? op->name : "";
    for (const char *at = module; *at; at++) {
        const size_t digits = at[0] == '.' ? strspn(at + 1, "0123456789") : 0;
        if (digits > 0 && !isalpha((unsigned char)at[1 + digits])) {
            module = at + 1 + digits + (at[1 + digits] == '.');
            break;
        }
    }
    struct line line = {0};
    snprintf(line.name, sizeof line.name, "%s %s%s", op_kind_name(op->kind), module,
             op->weight_count > 1 ? "+" : "");
    for (size_t i = 0; i < table->lines.count; i++) {
        if (strcmp(table->lines.items[i].name, line.name) == 0)
            return (int)i;
    }
    array_push(&table->lines, line);
    return (int)table->lines.count - 1;
}

struct profile *profile_create(const struct plan *plan)
{
    struct profile *profile = memory_alloc(1, sizeof *profile);
    profile->op_lines = memory_alloc(plan->ops.count, sizeof *profile->op_lines);
    struct table *const tables[] = {&profile->decoding, &profile->reading};
    for (size_t t = 0; t < COUNT_OF(tables); t++) {
        array_push(&tables[t]->lines, (struct line){"outside the kernels"});
        array_push(&tables[t]->lines, (struct line){"head"});
        array_push(&tables[t]->lines, (struct line){"sampler"});
        for (size_t i = 0; i < plan->ops.count; i += op_span(&plan->ops.items[i]))
            profile->op_lines[i] = find_line(tables[t], &plan->ops.items[i]);
    }
    return profile;
}

static void charge(struct profile *profile, int index, struct work work)
{
    struct line *line = &profile->current->lines.items[index];
    const double now = clock_seconds();
    line->seconds += now - profile->last_time;
    line->work =
        (struct work){line->work.bytes + work.bytes, line->work.operations + work.operations,
                      work.operations > 0 ? work.format : line->work.format};
    profile->last_time = now;
}

static bool continues_last_step(const struct profile *profile, const struct step *step)
{
    for (int i = 0; i < step->chunk_count; i++) {
        const struct step_chunk *chunk = &step_chunks(step)[i];
        for (size_t j = 0; j < profile->last_chunks.count; j++) {
            const struct step_chunk *last = &profile->last_chunks.items[j];
            if (last->slot == chunk->slot && chunk->past > last->past &&
                chunk->past <= last->past + last->token_count)
                return true;
        }
    }
    return false;
}

/* A prompt's tokens have no outputs, or ones that only score them. */
static bool only_decodes(const struct step *step)
{
    for (int i = 0; i < step->output_count; i++) {
        if (step_outputs(step)[i].target != TOKEN_TO_DRAW)
            return false;
    }
    return step->token_count == step->output_count;
}

void profile_step(const struct cpu *cpu)
{
    struct profile *profile = cpu->profile;
    const struct step *step = cpu->step;
    profile->current = only_decodes(step) ? &profile->decoding : &profile->reading;
    profile->current->steps++;
    profile->current->tokens += step->token_count;
    if (continues_last_step(profile, step))
        charge(profile, LINE_OUTSIDE, (struct work){0});

    profile->last_chunks.count = 0;
    for (int i = 0; i < step->chunk_count; i++)
        array_push(&profile->last_chunks, step_chunks(step)[i]);
    profile->last_time = clock_seconds();
}

static struct work work_of_product(const struct matrix *matrix, int rows, int columns)
{
    return (struct work){rows > 0 ? (double)matrix_bytes(matrix) : 0,
                         2.0 * rows * matrix->inputs * columns, matrix->format};
}

static struct work work_of_linears(const struct cpu *cpu, const struct op *bank)
{
    struct work all = {0};
    for (int i = 0; i < op_span(bank); i++) {
        const int32_t *first_rows = cpu->dispatch.first_rows;
        const int rows = bank->bank.kind == BANK_EXPERTS ? first_rows[i + 1] - first_rows[i]
                                                         : cpu_rows(cpu, bank->inputs[0]).count;
        int columns = 0;
        for (int part = 0; part < bank[i].weight_count; part++)
            columns += bank[i].weights[part].columns;
        const struct work one = work_of_product(&cpu_weights(cpu, bank + i)->matrix, rows, columns);
        all = (struct work){all.bytes + one.bytes, all.operations + one.operations, one.format};
    }
    return all;
}

static struct work work_of_attention(const struct cpu *cpu, const struct op *op)
{
    const struct attention *settings = &op->attention;
    const int window = settings->window ? settings->window : INT32_MAX;
    double pairs = 0, keys = 0;
    for (int i = 0; i < cpu->step->chunk_count; i++) {
        const struct step_chunk *chunk = &step_chunks(cpu->step)[i];
        for (int token = 1; token <= chunk->token_count; token++)
            pairs +=
                settings->bidirectional ? chunk->token_count : MIN_OF(chunk->past + token, window);
        keys += chunk->token_count + MIN_OF(chunk->past, window - 1);
    }

    const struct plan_value *values = cpu->base.plan->values.items;
    const double head_bytes =
        settings->bidirectional
            ? 0
            : (double)cpu->caches[op->cache_group].head_bytes / cpu->limits.block_size;
    return (struct work){keys * values[op->inputs[1]].axis.count * head_bytes,
                         2 * pairs * (values[op->inputs[0]].width + values[op->outputs[0]].width),
                         cache_format(&cpu->base)};
}

void profile_op(const struct cpu *cpu, const struct op *op)
{
    struct work work = {0};
    if (op->kind == OP_LINEAR || op->kind == OP_GATED_LINEAR)
        work = work_of_linears(cpu, op);
    else if (op->kind == OP_ATTENTION)
        work = work_of_attention(cpu, op);
    charge(cpu->profile, cpu->profile->op_lines[op - cpu->base.plan->ops.items], work);
}

void profile_head(const struct cpu *cpu, int rows)
{
    if (cpu->profile)
        charge(cpu->profile, LINE_HEAD,
               work_of_product(&cpu->head, rows, cpu->base.plan->head.columns));
}

void profile_sampler(const struct cpu *cpu)
{
    if (cpu->profile)
        charge(cpu->profile, LINE_SAMPLER, (struct work){0});
}

static int by_falling_time(const void *a, const void *b)
{
    const double first = ((const struct line *)a)->seconds;
    const double second = ((const struct line *)b)->seconds;
    return (first < second) - (first > second);
}

/* Returns the seconds that the line would take at its limit. */
static double log_line_of(const struct line *line, const struct table *table, double all_seconds,
                          const struct ceilings *ceilings)
{
    const struct work *work = &line->work;
    const double for_memory = work->bytes / ceilings->bytes;
    const double for_arithmetic = work->operations / ceilings_peak_of(ceilings, work->format);
    const double least = MAX_OF(for_memory, for_arithmetic);
    char limit[64] = "";
    if (least > 0)
        snprintf(limit, sizeof limit, " %7.1f %8.0f %6.0f%% of %s",
                 work->bytes / line->seconds / 1e9, work->operations / line->seconds / 1e9,
                 100 * least / line->seconds, least == for_memory ? "memory" : "arithmetic");
    log_info("  %-40s %9.3f %5.1f%%%s", line->name, 1e3 * line->seconds / (double)table->steps,
             100 * line->seconds / all_seconds, limit);
    return least;
}

static void log_table(struct table *table, const char *title, const struct ceilings *ceilings)
{
    if (table->steps == 0)
        return;
    struct line *lines = table->lines.items;
    qsort(lines, table->lines.count, sizeof *lines, by_falling_time);
    double seconds = 0, least = 0;
    for (size_t i = 0; i < table->lines.count; i++)
        seconds += lines[i].seconds;

    const double steps = (double)table->steps;
    log_info("steps that %s: %.0f, of %.1f tokens each", title, steps,
             (double)table->tokens / steps);
    log_info("  %-40s %9s %6s %7s %8s %7s", "op", "ms a step", "time", "GB/s", "GOP/s", "limit");
    for (size_t i = 0; i < table->lines.count && lines[i].seconds > 0; i++)
        least += log_line_of(&lines[i], table, seconds, ceilings);
    log_info("  %-40s %9.3f %30.0f%%", "all", 1e3 * seconds / steps, 100 * least / seconds);
}

static void log_tables(const struct cpu *cpu)
{
    const double probe_seconds = 0.25;
    struct error error = {0};
    struct ceilings ceilings = {INFINITY, INFINITY, INFINITY, INFINITY};
    if (!ceilings_measure(&ceilings, cpu->kernels, cpu->pool, probe_seconds, &error))
        log_warning("the profile has no limits: %s", error.message);
    else
        log_info("limits: %.1f GB/s; %.0f GOP/s in float32, %.0f in bfloat16 and %.0f in int8",
                 ceilings.bytes / 1e9, ceilings.float32 / 1e9, ceilings.bfloat16 / 1e9,
                 ceilings.int8 / 1e9);
    log_table(&cpu->profile->reading, "read prompts", &ceilings);
    log_table(&cpu->profile->decoding, "only decode", &ceilings);
}

void profile_finish(struct cpu *cpu)
{
    struct profile *profile = cpu->profile;
    if (profile->current)
        log_tables(cpu);
    array_free(&profile->decoding.lines);
    array_free(&profile->reading.lines);
    array_free(&profile->last_chunks);
    free(profile->op_lines);
    free(profile);
}
