/* Prints a model's answer to a question as it comes, as server-sent events.
 *
 *     cc stream.c -o stream $(pkg-config --cflags --libs samewise)
 *     ./stream HuggingFaceTB/SmolLM2-135M-Instruct */
#include <samewise.h>
#include <stdio.h>

static const char body[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \"What is the capital of France?\"}],"
    " \"temperature\": 0, \"max_tokens\": 20, \"stream\": true}";

int main(int argc, char **argv)
{
    struct samewise_error error;
    struct samewise *model = samewise_open((const char *const *)argv + 1, &error);
    struct samewise_queue *queue = model ? samewise_queue_create(model, &error) : NULL;
    if (queue && samewise_submit(queue, "/v1/chat/completions", body, &error)) {
        for (const struct samewise_event *event; (event = samewise_take(queue, -1));) {
            fputs(event->text, stdout);
            error = event->error;
        }
    }

    if (error.status)
        fprintf(stderr, "%s\n", error.message);
    samewise_queue_free(queue);
    samewise_close(model);
    return error.status != 0;
}
