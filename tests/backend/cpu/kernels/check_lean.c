/* Checks that lean panels give back every bit, and the products of plain ones. */
#include <stdlib.h>

#include "trial.h"

enum {
    MAX_CHUNKS = 7,
    CHUNK_WEIGHTS = CELL * PANEL,
};

struct panels {
    int chunks;
    uint16_t plain[MAX_CHUNKS * CHUNK_WEIGHTS];
    uint32_t lean[MAX_CHUNKS * PLAIN_CHUNK_BYTES / sizeof(uint32_t)];
};

/* Weights that fill a window from some high byte on, and a few of any bits among them. The first
 * and the last are misfits. */
static size_t make_panels(struct trial *trial, struct panels *panels, int base, int strays)
{
    const int count = panels->chunks * CHUNK_WEIGHTS;
    for (int i = 0; i < count; i++)
        panels->plain[i] =
            (uint16_t)((random_below(&trial->random, 1 << 16) & 0x87ff) + (base << 8));
    for (int i = 0; i < strays; i++) {
        const size_t at = i < 2 ? i * (count - 1) : random_below(&trial->random, count);
        panels->plain[at] =
            (uint16_t)(i < 2 ? panels->plain[at] ^ 0x1000 : random_below(&trial->random, 1 << 16));
    }
    return trial->kernels->make_lean((struct lean_panel *)panels->lean, (const char *)panels->plain,
                                     panels->chunks);
}

static void check_restore(struct trial *trial, const struct panels *panels)
{
    for (int chunk = 0; chunk < panels->chunks; chunk++) {
        uint16_t restored[CHUNK_WEIGHTS];
        trial->kernels->restore((char *)restored, (const struct lean_panel *)panels->lean, chunk);
        for (int i = 0; i < CHUNK_WEIGHTS; i++)
            expect(trial, "restore", restored[i], panels->plain[chunk * CHUNK_WEIGHTS + i], 0);
    }
}

/* The tiers' tiles differ, so this leaves the digest and the generator as they are. */
static void check_product(struct trial *trial, const struct panels *panels, struct product product)
{
    struct trial own = *trial;
    float tile[MAX_TILE_ROWS * MAX_CHUNKS * CELL], row[MAX_CHUNKS * CELL];
    for (int i = 0; i < product.rows; i++) {
        fill(&own, row, panels->chunks * CELL, 3);
        own.kernels->pack(tile, i, product.rows, row, panels->chunks * CELL, product.format);
    }
    float wanted[MAX_TILE_ROWS * PANEL] = {0}, out[MAX_TILE_ROWS * PANEL] = {0};
    product.tile = tile;
    product.out = wanted;
    product.columns[0] = (const char *)panels->plain;
    product.columns[1] = product.columns[0] + PLAIN_CELL_BYTES;
    own.kernels->multiply(&product);

    product.out = out;
    product.lean = (const struct lean_panel *)panels->lean;
    product.columns[0] = product.restored = calloc(panels->chunks + 1, PLAIN_CHUNK_BYTES);
    product.columns[1] = product.columns[0] + PLAIN_CELL_BYTES;
    own.kernels->multiply(&product);

    int wrong = product.keeps && memcmp(product.restored, panels->plain,
                                        (size_t)panels->chunks * PLAIN_CHUNK_BYTES) != 0;
    for (size_t i = 0; i < COUNT_OF(out); i++)
        wrong += out[i] != wanted[i] && !(isnan(out[i]) && isnan(wanted[i]));
    expect(&own, "products with a lean panel that differ", (float)wrong, 0, 0);
    free(product.restored);
    trial->failures = own.failures;
}

void check_lean(struct trial *trial)
{
    for (int i = 0; i < 48; i++) {
        const int bases[] = {0x38, 0x38, 0x38, 0, 0x78};
        struct panels panels = {1 + i % MAX_CHUNKS};
        const size_t size = make_panels(trial, &panels, bases[i % 5], i % 3 * panels.chunks);
        expect(trial, "a lean panel's size", (float)size, panels.chunks * LEAN_CHUNK_BYTES + 96,
               32);
        if (size == 0)
            continue;
        check_restore(trial, &panels);
        for (int rows = 1; rows <= trial->kernels->tile_rows; rows++)
            check_product(trial, &panels,
                          (struct product){{DTYPE_BF16, .round = i & 1},
                                           rows,
                                           panels.chunks,
                                           .chunk_stride = PLAIN_CHUNK_BYTES,
                                           .out_stride = PANEL,
                                           .streams = i / 2 % STREAMINGS,
                                           .keeps = i & 4});
        expect(trial, "a panel of misfits", (float)make_panels(trial, &panels, 0x38, 100), 0, 0);
    }
}
