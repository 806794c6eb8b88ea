/* The JSON writer, judged by Jansson's parser. */
#include "unit.h"

#include <jansson.h>
#include <math.h>

#include "api/emit.h"
#include "base/random.h"

/* Parses the buffer and empties it. */
static json_t *read_back(struct buffer *out)
{
    json_t *json = json_loadb(out->data, out->size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    assert_non_null(json);
    buffer_truncate(out, 0);
    return json;
}

static void check_text(struct str text, struct str expected)
{
    struct buffer out = {0};
    emit_text(&out, NULL, text);
    assert_null(strchr(out.data, '\n'));
    json_t *json = read_back(&out);
    assert_true(str_equal(str_from_json(json), expected));
    json_decref(json);
    buffer_free(&out);
}

TEST(text_reads_back_unchanged)
{
    const struct str text = STR("a\"\\/\n\r\t\0\x1b\x7f \xC2\x85 \xE2\x80\xA8 访 😀");
    check_text(text, text);
}

TEST(broken_characters_are_replaced)
{
    check_text(STR("\xE8\xAE"), STR("\uFFFD"));
    check_text(STR("\xBFx\xF0\x9Fy\xFF"), STR("\uFFFDx\uFFFDy\uFFFD"));
}

TEST(any_bytes_give_valid_json)
{
    struct random random = {1};
    struct buffer out = {0};
    for (int i = 0; i < 50000; i++) {
        const uint64_t bytes = random_next(&random);
        emit_text(&out, NULL, (struct str){(const char *)&bytes, sizeof bytes});
        json_decref(read_back(&out));
    }
    buffer_free(&out);
}

TEST(floats_read_back_exactly)
{
    struct random random = {2};
    struct buffer out = {0};
    for (int i = 0; i < 50000; i++) {
        const uint32_t bits = i == 0 ? 0 : (uint32_t)random_next(&random);
        float number;
        memcpy(&number, &bits, sizeof number);
        if (!isfinite(number))
            continue;

        emit_float(&out, NULL, number);
        json_t *json = read_back(&out);
        assert_true(json_is_real(json) && json_real_value(json) == (double)number);
        json_decref(json);
    }
    buffer_free(&out);
}

TEST(commas_stand_between_values_whatever_they_end_with)
{
    struct buffer out = {0};
    emit_object(&out, NULL);
    emit_array(&out, "a");
    emit_string(&out, NULL, "[");
    emit_null(&out, NULL);
    emit_object(&out, NULL);
    emit_object_end(&out);
    emit_array_end(&out);
    emit_key(&out, STR("b:"));
    emit_int(&out, NULL, -1);
    emit_object_end(&out);
    assert_string_equal(out.data, "{\"a\":[\"[\",null,{}],\"b:\":-1}");
    buffer_free(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_reads_back_unchanged),
        cmocka_unit_test(broken_characters_are_replaced),
        cmocka_unit_test(any_bytes_give_valid_json),
        cmocka_unit_test(floats_read_back_exactly),
        cmocka_unit_test(commas_stand_between_values_whatever_they_end_with),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
