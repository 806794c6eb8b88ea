/* SentencePiece's Unigram: the best path through the whole text. Its sums are in single precision,
 * and their rounding decides between close paths, so each is made as the library makes it. */
#include "text/tokenizer/sentencepiece.h"

#include <float.h>
#include <math.h>

#include "text/tokenizer/unicode.h"

enum {
    NONE = -1,
    UNKNOWN_PENALTY = 10, /* below the lowest score, for a character that is no piece */
    MAX_SUM = 100000,     /* past it the open paths start again from 0, to keep their precision */
};

bool sentencepiece_prepare_unigram(struct sentencepiece *model, struct error *error)
{
    float lowest = FLT_MAX;
    for (size_t id = 0; id < model->vocabulary->by_id.count; id++) {
        if (model->pieces[id].type == PIECE_NORMAL)
            lowest = MIN_OF(lowest, model->pieces[id].score);
    }
    model->unknown_score = lowest - UNKNOWN_PENALTY;
    return trie_build(&model->all, model->vocabulary, error);
}

/* The best path to one position, and its last piece. */
struct path {
    float score;
    int32_t id;    /* NONE for an unknown character */
    uint32_t size; /* of that piece in bytes; 0 while there is no path */
};

/* Of paths with equal scores, the one found first stays. */
static void offer(struct path *best, struct path path)
{
    if (best->size == 0 || path.score > best->score)
        *best = path;
}

/* Extends `paths[0]` by each piece that `rest` begins with, and returns the longest step. */
static size_t extend(const struct sentencepiece *model, struct str rest, struct path *paths)
{
    const size_t width = unicode_width(rest.data[0]);
    size_t longest = width;
    bool known = false;
    int32_t node = TRIE_ROOT;
    for (size_t size = 1; size <= rest.size; size++) {
        node = trie_step(&model->all, node, rest.data[size - 1]);
        if (node == TRIE_NONE)
            break;
        const int32_t id = model->all.nodes.items[node].id;
        const enum piece_type type = id != NONE ? model->pieces[id].type : PIECE_UNKNOWN;
        if (type != PIECE_NORMAL && type != PIECE_USER_DEFINED)
            continue;

        const float score =
            type == PIECE_NORMAL ? model->pieces[id].score : (float)(0.1 * (double)(size - 1));
        offer(&paths[size], (struct path){paths[0].score + score, id, size});
        known |= size == width;
        longest = size;
    }
    if (!known)
        offer(&paths[width], (struct path){paths[0].score + model->unknown_score, NONE, width});
    return longest;
}

/* Moves each piece of the best path from the position where it ends to that where it starts. */
static void turn_around(struct path *paths, size_t end)
{
    for (struct path last = paths[end]; end > 0;) {
        end -= last.size;
        const struct path before = paths[end];
        paths[end] = last;
        last = before;
    }
}

void sentencepiece_cut_unigram(const struct sentencepiece *model, struct str text,
                               struct piece_output *output)
{
    struct path *paths = memory_alloc(text.size + 1, sizeof *paths);
    for (size_t at = 0, reach = 0; at < text.size; at += unicode_width(text.data[at])) {
        const float sum = paths[at].score;
        for (size_t i = at; fabsf(sum) > MAX_SUM && i <= reach; i++)
            paths[i].score -= sum;
        const size_t step = extend(model, str_slice(text, at, text.size), paths + at);
        reach = MAX_OF(reach, at + step);
    }

    turn_around(paths, text.size);
    for (size_t at = 0; at < text.size; at += paths[at].size)
        sentencepiece_output(model, paths[at].id, str_slice(text, at, at + paths[at].size), output);
    free(paths);
}
