/* Renders chat templates for the Python tests. Each line of input is {"folder", "variables"}, and
 * gets a line with "prompt", or with "error" and "unsupported". */
#include <stdio.h>
#include <stdlib.h>

#include "text/template/chat_template.h"

static json_t *answer(json_t *request)
{
    struct error error = {0};
    struct buffer prompt = {0};
    const char *folder = json_string_value(json_object_get(request, "folder"));
    struct chat_template *template = chat_template_load(folder, &error);

    json_t *reply;
    json_t *variables = json_object_get(request, "variables");
    if (template && chat_template_render(template, variables, &prompt, &error))
        reply = json_pack("{ss%sb}", "prompt", buffer_str(&prompt).data, prompt.size, "takes_parts",
                          chat_template_takes_parts(template));
    else
        reply = json_pack("{sssb}", "error", error.message, "unsupported",
                          error.kind == ERROR_UNSUPPORTED);

    buffer_free(&prompt);
    chat_template_free(template);
    return reply;
}

int main(void)
{
    for (json_t *request;
         (request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL));) {
        json_t *reply = answer(request);
        json_dumpf(reply, stdout, JSON_ENSURE_ASCII);
        putchar('\n');
        fflush(stdout);
        json_decref(reply);
        json_decref(request);
    }
    return EXIT_SUCCESS;
}
