/* Compiles a template and renders it. The parts are its source and its variables. */
#include "fuzz/fuzz.h"
#include "text/template/jinja.h"

/* The default budget of steps takes a second to spend, and any endless loop spends it. */
static const struct jinja_limits limits = {
    .steps = 50000,
    .memory = 4 << 20,
    .output = 1 << 20,
    .depth = 1000,
};

static void render(const struct jinja_template *template, json_t *variables)
{
    json_t *original = json_deep_copy(variables);
    struct buffer first = {0}, second = {0};
    struct error error = {0};
    const bool ok =
        fuzz_outcome(jinja_render(template, variables, &limits, &first, &error), &error);
    assert(ok || first.size == 0);
    assert(fuzz_is_utf8(buffer_str(&first)));

    /* A rendering leaves nothing behind for the next. */
    assert(json_equal(variables, original));
    if (ok) {
        jinja_render(template, variables, &limits, &second, &error);
        assert(str_equal(buffer_str(&first), buffer_str(&second)));
    }
    buffer_free(&first);
    buffer_free(&second);
    json_decref(original);
}

void fuzz_one(struct str input)
{
    struct error error = {0};
    struct jinja_template *template = jinja_compile(fuzz_next_part(&input), &error);
    if (!fuzz_outcome(template != NULL, &error))
        return;

    jinja_loops_over(template, STR("content"));
    json_t *variables = fuzz_next_json(&input);
    if (json_is_object(variables))
        render(template, variables);
    json_decref(variables);
    jinja_free(template);
}
