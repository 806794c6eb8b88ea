/* probe_layout MODEL INPUTS < BODY
 * Prints a chat request's ids and positions as JSON, with each piece of its items, and writes what
 * the towers would be given to the file INPUTS. */
#include <semaphore.h>

#include "api/media/media.h"
#include "api/request/prompt.h"
#include "media/piece.h"

static void wake(void *semaphore)
{
    sem_post(semaphore);
}

static json_t *write_piece(const struct senses *senses, const struct media_item *item, int piece,
                           FILE *file)
{
    const struct piece_shape shape = piece_shape(senses, item, piece);
    const size_t width = piece_input_width(senses, media_tower_of(item->kind));
    float *inputs = memory_alloc(shape.inputs, width * sizeof *inputs);
    struct piece_row *rows = memory_alloc(shape.rows, sizeof *rows);
    piece_fill(senses, item, piece, inputs, rows);
    fwrite(inputs, width * sizeof *inputs, shape.inputs, file);

    json_t *offsets = json_array();
    for (int i = 0; i < shape.rows; i++)
        json_array_append_new(offsets, json_pack("[ii]", rows[i].offsets[0], rows[i].offsets[1]));
    free(inputs);
    free(rows);
    return json_pack("{s:i, s:i, s:o}", "inputs", shape.inputs, "width", (int)width, "offsets",
                     offsets);
}

static void report(const struct senses *senses, const struct prompt *prompt, FILE *file)
{
    json_t *ids = json_array(), *positions = json_array(), *items = json_array();
    for (size_t i = 0; i <= prompt->ids.count; i++) {
        const struct token_place at = layout_place(prompt->layout, (int)i);
        json_array_append_new(positions,
                              json_pack("[iii]", at.position, at.position + at.offsets[0],
                                        at.position + at.offsets[1]));
        if (i < prompt->ids.count)
            json_array_append_new(ids, json_integer(prompt->ids.items[i]));
    }
    for (size_t i = 0; i < prompt->layout->items.count; i++) {
        const struct media_item *item = &prompt->layout->items.items[i];
        json_t *pieces = json_array();
        for (int piece = 0; piece < piece_count(senses, item); piece++)
            json_array_append_new(pieces, write_piece(senses, item, piece, file));
        json_array_append_new(items, json_pack("[so]", media_kind_name(item->kind), pieces));
    }
    json_t *all = json_pack("{s:o, s:o, s:o}", "ids", ids, "positions", positions, "items", items);
    json_dumpf(all, stdout, JSON_COMPACT);
    json_decref(all);
}

static bool probe(const struct api *api, const json_t *body, FILE *file, struct error *error)
{
    sem_t ended;
    sem_init(&ended, 0, 0);
    struct fields fields;
    if (!fields_read(&fields, api, ENDPOINT_CHAT, body, error) ||
        !media_job_start(&fields.media, api, &fields, (struct waker){wake, &ended}, error))
        return false;
    sem_wait(&ended);

    struct prompt prompt = {0};
    const bool ok =
        media_job_layout(fields.media, error) && prompt_read(&prompt, api, &fields, 0, error);
    if (ok)
        report(engine_senses(api->engine), &prompt, file);
    prompt_free(&prompt);
    media_job_leave(fields.media);
    return ok;
}

int main(int argc, char **argv)
{
    struct error error = {0};
    const struct api_options options = {argv[1], .settings = api_default_settings};
    struct api *api = api_create(&options, &error);
    json_t *body = json_loadf(stdin, 0, NULL);
    FILE *file = fopen(argv[2], "wb");
    const bool ok = api && file && probe(api, body, file, &error);
    fputs(error.message, stderr);
    if (file)
        fclose(file);
    json_decref(body);
    if (api)
        api_free(api);
    return !ok;
}
