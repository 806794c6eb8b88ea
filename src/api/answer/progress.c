/* The memory behind a progress. */
#include "api/answer/progress.h"

void scores_add(struct scores *scores, const struct scored_token *token, int width)
{
    scores->width = width;
    array_reserve(&scores->tops, scores->tops.count + width);
    memcpy(scores->tops.items + scores->tops.count, token->top,
           token->top_count * sizeof *token->top);
    scores->tops.count += width;
    array_push(&scores->tokens, *token);
}

struct scored_token scores_at(const struct scores *scores, size_t index)
{
    struct scored_token token = scores->tokens.items[index];
    token.top = scores->tops.items + index * scores->width;
    return token;
}

void scores_free(struct scores *scores)
{
    array_free(&scores->tokens);
    array_free(&scores->tops);
}

void progress_clear(struct progress *progress)
{
    *progress = (struct progress){
        .text = progress->text, .tokens = progress->tokens, .scores = progress->scores};
    buffer_truncate(&progress->text, 0);
    progress->tokens.count = progress->scores.tokens.count = progress->scores.tops.count = 0;
}

void progress_free(struct progress *progress)
{
    buffer_free(&progress->text);
    array_free(&progress->tokens);
    scores_free(&progress->scores);
}
