/* Embeds the page's files, and tells the page what the model can do. */
#include "server/web.h"

#include "api/emit.h"
#include "api/lora/lora.h"
#include "api/media/media.h"
#include "server/reply.h"

/* Defines `name` as the text of a file. The build gives WEB_FOLDER. */
#define EMBED(name, file)                                                                          \
    __asm__(".pushsection .rodata\n" #name ": .incbin \"" WEB_FOLDER "/" file "\"\n"               \
            ".byte 0\n.popsection");                                                               \
    extern const char(name)[] __attribute__((visibility("hidden")))

EMBED(web_index, "index.html");
EMBED(web_style, "style.css");
EMBED(web_layout, "layout.css");
EMBED(web_icon, "icon.svg");
EMBED(web_main, "main.js");
EMBED(web_activity, "activity.js");
EMBED(web_attachments, "attachments.js");
EMBED(web_client, "client.js");
EMBED(web_dom, "dom.js");
EMBED(web_picker, "picker.js");
EMBED(web_tasks, "tasks.js");
EMBED(web_transcript, "transcript.js");

static const char *task_of(const struct api *api)
{
    const enum model_task task = engine_task(api->engine).pooler->task;
    if (!api->tokenizer)
        return "none";
    if (task != TASK_GENERATE)
        return task == TASK_CLASSIFY ? "classify" : "pool";
    return chat_template_exists(api->template) ? "chat" : "complete";
}

static bool write_about(const struct routes *routes, struct buffer *out, struct error *error)
{
    const struct api *api = routes->api;
    emit_object(out, NULL);
    emit_string(out, "version", SAMEWISE_VERSION);
    emit_string(out, "backend", engine_description(api->engine));
    emit_string(out, "task", task_of(api));
    emit_bool(out, "has_adapter_folder", api->lora && lora_has_folder(api->lora));
    emit_int(out, "max_body_size", (int64_t)routes->options->limits.body_size);
    emit_array(out, "media");
    for (enum media_kind kind = 0; kind < MEDIA_KINDS; kind++) {
        if (media_takes(api->media, kind))
            emit_string(out, NULL, media_kind_name(kind));
    }
    emit_array_end(out);
    emit_object_end(out);
    return true;
}

/* The files are the same on every server, so they need no key. */
#define FILE_OF(type, text)                                                                        \
    PAGE_GET, type "; charset=utf-8", .file = (text), .open = true, .while_draining = true
#define SCRIPT(text) FILE_OF("text/javascript", text)

static const struct page pages[] = {
    {"/", FILE_OF("text/html", web_index)},
    {"/web/style.css", FILE_OF("text/css", web_style)},
    {"/web/layout.css", FILE_OF("text/css", web_layout)},
    {"/web/icon.svg", FILE_OF("image/svg+xml", web_icon)},
    {"/web/main.js", SCRIPT(web_main)},
    {"/web/activity.js", SCRIPT(web_activity)},
    {"/web/attachments.js", SCRIPT(web_attachments)},
    {"/web/client.js", SCRIPT(web_client)},
    {"/web/dom.js", SCRIPT(web_dom)},
    {"/web/picker.js", SCRIPT(web_picker)},
    {"/web/tasks.js", SCRIPT(web_tasks)},
    {"/web/transcript.js", SCRIPT(web_transcript)},
    {"/web/about", PAGE_GET, REPLY_JSON, write_about},
};

const struct page *web_find(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(pages); i++) {
        if (strcmp(path, pages[i].path) == 0)
            return &pages[i];
    }
    return NULL;
}

void web_protect(struct request *request)
{
    /* With trusted types, the browser itself refuses to turn a string into markup. */
    request_add_reply_header(request, "Content-Security-Policy",
                             "default-src 'none'; script-src 'self'; style-src 'self'; "
                             "img-src 'self' data:; connect-src 'self'; base-uri 'none'; "
                             "form-action 'none'; frame-ancestors 'none'; "
                             "require-trusted-types-for 'script'; trusted-types 'none'");
    request_add_reply_header(request, "X-Content-Type-Options", "nosniff");
    request_add_reply_header(request, "X-Frame-Options", "DENY");
    request_add_reply_header(request, "Referrer-Policy", "no-referrer");
    request_add_reply_header(request, "Cache-Control", "no-cache");
}
