/* Writes a sequence's tokens into steps, and reads their results back. */
#include "engine/sequence.h"

#include "engine/pooling.h"
#include "engine/request.h"

struct sequence *sequence_create(const struct engine_request *request, uint64_t id, int sample)
{
    struct sequence *sequence = memory_alloc(1, sizeof *sequence);
    *sequence = (struct sequence){id, sample, *request, .known = request->prompt_length};
    sequence->request.sampling.seed += sample;
    if (request->adapter)
        adapter_hold(request->adapter);

    bool scores_prompt = request->prompt_logprobs != NO_LOGPROBS && sample == 0;
    sequence->scored = scores_prompt ? 0 : request->prompt_length - 1;
    return sequence;
}

void sequence_prepare(struct sequence *sequence, const struct paging *paging)
{
    if (sequence->tokens)
        return;
    const struct engine_request *request = &sequence->request;
    sequence->tokens = memory_resize(NULL, sequence_limit(sequence), sizeof(int32_t));
    memcpy(sequence->tokens, request->prompt, request->prompt_length * sizeof(int32_t));
    sequence->steering = steering_create(request);

    /* Samples share through the prefix cache. If that is off, they get a corner of their own. */
    sequence->pages = pages_create(paging, sequence->tokens, sequence_limit(sequence));
    sequence->pages.media = request->media;
    if (request->media)
        sequence->embeddings =
            memory_alloc(request->media->items.count, sizeof(struct embedding *));
    if (paging->prefix_caching && request->cache_salt.size > 0)
        pages_salt(&sequence->pages, request->cache_salt);
    if (!paging->prefix_caching && request->samples > 1)
        pages_salt(&sequence->pages,
                   (struct str){(const char *)&sequence->id, sizeof sequence->id});
    if (request->adapter)
        pages_bind(&sequence->pages,
                   (struct str){(const char *)request->adapter->digest, ADAPTER_DIGEST_SIZE});
}

void sequence_free(struct sequence *sequence)
{
    if (sequence->request.adapter)
        adapter_release(sequence->request.adapter);
    pages_free(&sequence->pages);
    steering_free(&sequence->steering);
    free(sequence->embeddings);
    free(sequence->tokens);
    free(sequence);
}

void sequence_hold_embeddings(struct sequence *sequence, struct embeddings *embeddings, int first)
{
    const struct media_layout *media = sequence->request.media;
    for (int i = 0; media && i < (int)media->items.count; i++) {
        struct embedding **held = &sequence->embeddings[i];
        const bool is_needed = media->items.items[i].end > first;
        if (is_needed && !*held) {
            *held = embeddings_hold(embeddings, &sequence->request, i);
        } else if (!is_needed && *held) {
            embeddings_release(embeddings, *held);
            *held = NULL;
        }
    }
}

void sequence_drop_media(struct sequence *sequence, struct embeddings *embeddings)
{
    if (sequence->embeddings)
        sequence_hold_embeddings(sequence, embeddings, sequence->request.prompt_length);
    sequence->request.media = sequence->pages.media = NULL;
}

int sequence_missing_item(const struct sequence *sequence)
{
    const struct media_layout *media = sequence->request.media;
    for (int i = 0; media && i < (int)media->items.count; i++) {
        if (sequence->embeddings[i] && !embedding_is_whole(sequence->embeddings[i]))
            return i;
    }
    return NO_ITEM;
}

int sequence_ready_tokens(const struct sequence *sequence)
{
    if (sequence->speculating || sequence->is_being_filled ||
        sequence_missing_item(sequence) != NO_ITEM)
        return 0;

    /* Nothing is drawn from the last token of the output. */
    int last = MAX_OF(sequence_limit(sequence) - 1, sequence->request.prompt_length);
    int pending = sequence->awaits_draws ? 0 : sequence->pending;
    return MIN_OF(sequence->known + pending, last) - sequence->scheduled;
}

int sequence_reusable_tokens(const struct sequence *sequence)
{
    if (sequence->reading.input)
        return sequence->reading.reusable;
    bool scoring = sequence->scored < sequence->request.prompt_length - 1;
    return scoring ? sequence->scored : sequence->known - 1;
}

bool sequence_could_reuse(struct sequence *sequence, struct sequence *other,
                          const struct paging *paging)
{
    int size = paging->limits.block_size;
    int entry = MAX_OF(sequence->pages.end, other->computed / size);
    int filled = MIN_OF(other->scheduled, other->known);
    return entry < MIN_OF(filled, sequence_reusable_tokens(sequence)) / size &&
           paging_shares(paging, &sequence->pages, &other->pages, entry);
}

/* Draws from the logits of a step's row, which is the last of `length` tokens. */
static void add_draw(struct sequence *sequence, struct step *step, int row, int length)
{
    const struct engine_request *request = &sequence->request;
    step_outputs(step)[step->output_count++] = (struct step_output){
        row, TOKEN_TO_DRAW, request->logprobs, length - request->prompt_length, request->sampling};
    sequence->pending++;
}

static struct step_token make_token(const struct sequence *sequence, struct step *step, int index,
                                    int32_t id)
{
    const struct token_place place = layout_place(sequence->request.media, index);
    struct step_token token = {id, place.position, step->chunk_count,
                               .offsets = {place.offsets[0], place.offsets[1]}};
    if (place.item == NO_ITEM)
        return token;

    const size_t width = step->given_width;
    token.token = TOKEN_GIVEN;
    token.given = step->given_count++;
    memcpy(step_given(step, token.given),
           sequence->embeddings[place.item]->rows + place.output * width, width * sizeof(float));
    return token;
}

static void add_tokens(struct sequence *sequence, struct step *step, const struct step_chunk *chunk,
                       int newest)
{
    const struct engine_request *request = &sequence->request;
    for (int i = chunk->past; i < chunk->past + chunk->token_count; i++) {
        int row = step->token_count++;
        bool unknown = i >= sequence->known && i <= newest;
        step_tokens(step)[row] =
            make_token(sequence, step, i, unknown ? TOKEN_PENDING : sequence->tokens[i]);

        if (i >= sequence->scored && i + 1 < request->prompt_length) {
            step_outputs(step)[step->output_count++] =
                (struct step_output){row, sequence->tokens[i + 1], request->prompt_logprobs};
        } else if (i >= newest && i + 1 < sequence_limit(sequence)) {
            step->is_steered_late |= unknown && sequence->steering.reads_output;
            add_draw(sequence, step, row, i + 1);
        }
    }
}

void sequence_add_chunk(struct sequence *sequence, struct step *step, int count,
                        const struct paging *paging)
{
    const struct engine_input *input = sequence->reading.input;
    struct step_chunk chunk = {
        .slot = sequence->slot,
        .adapter = sequence->seat,
        .first_token = step->token_count,
        .token_count = count,
        .first_output = step->output_count,
        .past = sequence->scheduled,
        .unpooled = input ? input->unpooled : 0,
    };
    paging_add_tables(paging, &sequence->pages, step, &chunk);

    int newest = sequence->known + sequence->pending - 1;
    if (input)
        pooling_add_tokens(sequence, step, &chunk);
    else
        add_tokens(sequence, step, &chunk, newest);
    chunk.output_count = step->output_count - chunk.first_output;
    step_chunks(step)[step->chunk_count++] = chunk;

    sequence->scheduled += count;
    sequence->steps_in_flight++;
    sequence->speculating = sequence->scheduled > newest + 1;
    sequence->drafts = 0;
}

struct step *sequence_steer(struct sequence *sequence, struct step *step, struct step_chunk chunk)
{
    struct steering *steering = &sequence->steering;
    steering_settle(steering, sequence->tokens, sequence->known);
    for (int i = chunk.first_output; i < chunk.first_output + chunk.output_count; i++) {
        if (step_outputs(step)[i].target != TOKEN_TO_DRAW)
            continue;
        step = steering_write(steering, sequence->tokens, step, i);
        if (steering_is_slow(steering))
            break;
    }
    return step;
}

bool sequence_report(const struct sequence *sequence, struct engine_event event)
{
    event.sample = sequence->sample;
    event.cached_tokens = sequence->cached_tokens;
    return sequence->request.listener(sequence->request.context, &event);
}

static enum finish_reason accept_output(struct sequence *sequence, const struct scored_token *drawn)
{
    sequence->tokens[sequence->known++] = drawn->token;
    sequence->pending--;

    enum finish_reason finish =
        sequence->known == sequence_limit(sequence) ? FINISH_LENGTH : FINISH_NONE;
    if (request_stops_at(&sequence->request, drawn->token))
        finish = FINISH_STOP;
    bool goes_on =
        sequence_report(sequence, (struct engine_event){EVENT_OUTPUT_TOKEN, drawn, finish});
    return goes_on ? finish : FINISH_STOP;
}

enum finish_reason sequence_accept(struct sequence *sequence, const struct step *step,
                                   const struct step_chunk *chunk,
                                   const struct scored_token *results)
{
    enum finish_reason finish = FINISH_NONE;
    sequence->computed = chunk->past + chunk->token_count;

    int end = chunk->first_output + chunk->output_count;
    for (int i = chunk->first_output; i < end && finish == FINISH_NONE; i++) {
        const struct step_output *output = &step_outputs(step)[i];
        if (output->target == TOKEN_TO_DRAW && sequence->steering.matcher &&
            !output->edits.masking) {
            sequence->computed = sequence->known - 1; /* the draw was postponed */
            break;
        }
        if (results[i].fault == FAULT_NOT_FINITE)
            return FINISH_ERROR;
        if (results[i].fault == FAULT_NO_TOKEN)
            return sequence->steering.stuck_at == sequence->known ? FINISH_AMBIGUOUS
                                                                  : FINISH_NO_TOKEN;
        if (output->target != TOKEN_TO_DRAW) {
            sequence->scored++;
            if (!sequence_report(sequence, (struct engine_event){EVENT_PROMPT_TOKEN, &results[i]}))
                finish = FINISH_STOP;
            continue;
        }

        /* A draft stands if it is the token that was drawn before it. */
        finish = accept_output(sequence, &results[i]);
        sequence->computed = sequence->known - 1;
        if (i + 1 < end && step_tokens(step)[output->row + 1].token != results[i].token)
            break;
    }

    if (sequence->speculating && sequence->steps_in_flight == 0) {
        sequence->speculating = false;
        sequence->scheduled = sequence->computed;
        sequence->pending = 0;
    }
    if (finish == FINISH_NONE && sequence->computed == sequence_limit(sequence))
        return FINISH_LENGTH;
    return finish;
}

void sequence_report_start(const struct sequence *sequence)
{
    sequence_report(sequence, (struct engine_event){EVENT_STARTED});
}

void sequence_report_finish(const struct sequence *sequence, enum finish_reason finish)
{
    sequence_report(sequence, (struct engine_event){EVENT_FINISHED, .finish = finish});
}
