/* Opens a model with its arguments, and obeys lines of standard input, in the user's locale:
 *
 *     ask ROUTE [BODY]     submit ROUTE BODY     cancel ID     take MILLISECONDS
 *
 * Each is answered by "STATUS ID IS_LAST SIZE", a line break, and SIZE bytes of text. */
#include <inttypes.h>
#include <locale.h>
#include <samewise.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void reply(const struct samewise_error *error, uint64_t id, bool is_last, const char *text)
{
    text = error->status ? error->message : text ? text : "";
    printf("%d %" PRIu64 " %d %zu\n%s", error->status, id, is_last, strlen(text), text);
    fflush(stdout);
}

static void obey(struct samewise *model, struct samewise_queue *queue, char *line)
{
    struct samewise_error error = {0};
    const char *verb = strsep(&line, " "), *subject = strsep(&line, " ");
    if (!subject)
        abort();

    if (strcmp(verb, "ask") == 0) {
        char *answer = samewise_ask(model, subject, line, &error);
        reply(&error, 0, true, answer);
        free(answer);
    } else if (strcmp(verb, "submit") == 0) {
        const uint64_t id = samewise_submit(queue, subject, line, &error);
        reply(&error, id, false, NULL);
    } else if (strcmp(verb, "cancel") == 0) {
        samewise_cancel(queue, strtoull(subject, NULL, 10));
        reply(&error, 0, false, NULL);
    } else {
        const struct samewise_event *event = samewise_take(queue, (int)strtol(subject, NULL, 10));
        static const struct samewise_event none;
        event = event ? event : &none;
        reply(&event->error, event->id, event->is_last, event->text);
    }
}

int main(int argc, char **argv)
{
    struct samewise_error error;

    /* Were LOCPATH set from the start, glibc would leak a copy for a library that libcurl loads. */
    const char *locales = getenv("PROBE_LOCPATH");
    if (locales)
        setenv("LOCPATH", locales, 1);
    setlocale(LC_ALL, "");
    struct samewise *model = samewise_open((const char *const *)argv + 1, &error);
    struct samewise_queue *queue = model ? samewise_queue_create(model, &error) : NULL;
    reply(&error, 0, false, localeconv()->decimal_point);

    char *line = NULL;
    for (size_t room = 0; queue && getline(&line, &room, stdin) > 0;) {
        line[strcspn(line, "\n")] = '\0';
        obey(model, queue, line);
    }
    free(line);
    samewise_queue_free(queue);
    samewise_close(model);
    return 0;
}
