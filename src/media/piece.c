/* Cuts pictures into patches, and features into chunks. */
#include "media/piece.h"

#include "base/memory.h"

struct token_grid piece_grid(const struct sight *sight, const struct media_item *item)
{
    const int unit = sight->patch * sight->merge;
    const int down = item->height / unit, across = item->width / unit;
    return (struct token_grid){down, across, sight->window ? sight->window : MAX_OF(down, across)};
}

int piece_output_at(struct token_grid grid, int down, int across)
{
    const int top = down - down % grid.window, left = across - across % grid.window;
    const int height = MIN_OF(grid.window, grid.down - top);
    const int width = MIN_OF(grid.window, grid.across - left);
    return top * grid.across + left * height + (down - top) * width + (across - left);
}

/* A last chunk that is too short for a token is left out. */
int piece_count(const struct senses *senses, const struct media_item *item)
{
    return item->kind == MEDIA_AUDIO
               ? DIVIDE_UP(item->tokens * FRAMES_PER_TOKEN, senses->hearing.chunk_frames)
               : DIVIDE_UP(item->frames, senses->sight.slice_frames);
}

struct piece_shape piece_shape(const struct senses *senses, const struct media_item *item,
                               int piece)
{
    if (item->kind == MEDIA_AUDIO) {
        const int chunk = senses->hearing.chunk_frames;
        const int frames = MIN_OF(chunk, item->frames - piece * chunk);
        return (struct piece_shape){frames, DIVIDE_UP(frames, 2), DIVIDE_UP(frames, 2) / 2};
    }
    const struct sight *sight = &senses->sight;
    const int tokens = item->tokens / piece_count(senses, item);
    const int rows = sight->class_rows + tokens * sight->merge * sight->merge;
    return (struct piece_shape){rows, rows, tokens};
}

int piece_input_width(const struct senses *senses, enum tower_kind tower)
{
    const struct sight *sight = &senses->sight;
    return tower == TOWER_HEARING ? senses->hearing.mel.bands
                                  : 3 * sight->slice_frames * sight->patch * sight->patch;
}

struct slice {
    const struct sight *sight;
    const struct media_item *item;
    int first_frame;
};

/* As [colours][frames][down][across]. The last frame fills up a slice. */
static void fill_patch(struct slice slice, int down, int across, float *to)
{
    const struct media_item *item = slice.item;
    const int side = slice.sight->patch;
    for (int colour = 0; colour < 3; colour++) {
        for (int i = 0; i < slice.sight->slice_frames; i++) {
            const size_t frame = MIN_OF(slice.first_frame + i, item->frames - 1);
            for (int y = down * side; y < (down + 1) * side; y++) {
                const size_t first = (frame * item->height + y) * item->width + across * side;
                for (int x = 0; x < side; x++)
                    *to++ = slice.sight->levels[colour][item->pixels[3 * (first + x) + colour]];
            }
        }
    }
}

static void fill_slice(struct slice slice, size_t width, float *inputs, struct piece_row *rows)
{
    const struct sight *sight = slice.sight;
    const struct token_grid grid = piece_grid(sight, slice.item);
    const int merge = sight->merge;
    memset(inputs, 0, sight->class_rows * width * sizeof *inputs);
    memset(rows, 0, sight->class_rows * sizeof *rows);

    for (int y = 0; y < grid.down * merge; y++) {
        for (int x = 0; x < grid.across * merge; x++) {
            const int token = piece_output_at(grid, y / merge, x / merge);
            const int row = sight->class_rows + (token * merge + y % merge) * merge + x % merge;
            const int window = y / merge / grid.window * grid.across + x / merge / grid.window;
            rows[row] = sight->side ? (struct piece_row){.position = row}
                                    : (struct piece_row){.offsets = {y, x}, .window = window};
            fill_patch(slice, y, x, inputs + row * width);
        }
    }
}

void piece_fill(const struct senses *senses, const struct media_item *item, int piece,
                float *inputs, struct piece_row *rows)
{
    const size_t width = piece_input_width(senses, media_tower_of(item->kind));
    if (item->kind != MEDIA_AUDIO) {
        const struct sight *sight = &senses->sight;
        fill_slice((struct slice){sight, item, piece * sight->slice_frames}, width, inputs, rows);
        return;
    }

    const struct piece_shape shape = piece_shape(senses, item, piece);
    memcpy(inputs, item->features + piece * width * senses->hearing.chunk_frames,
           shape.inputs * width * sizeof *inputs);
    for (int row = 0; row < shape.rows; row++)
        rows[row] = (struct piece_row){.position = row};
}
