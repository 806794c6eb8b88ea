/* The flag parser. */
#include "unit.h"

#include "base/memory.h"
#include "base/str.h"
#include "cli/flags.h"

struct options {
    const char *model, *dtype;
    int length, port;
    size_t bytes;
    double rate;
    bool no_cache;
    struct flag_list names;
};

#define OPTION(member) FLAG_FIELD(struct options, member)

static const struct flag flags[] = {
    {"dtype", OPTION(dtype), .choices = "auto|half", .alias = "d"},
    {"max-len", OPTION(length), .min = 1, .allows_auto = true},
    {"port", OPTION(port), .max = 65535},
    {"bytes", OPTION(bytes)},
    {"rate", OPTION(rate)},
    {"cache", OPTION(no_cache), .inverted = true},
    {"names", OPTION(names)},
    {0},
};

/* Splits `line` at spaces. The options are valid until the next call. */
static struct options parse(const char *line, struct error *error)
{
    static char words[256];
    snprintf(words, sizeof words, "%s", line);
    char *argv[32];
    int argc = 0;
    for (char *word = strtok(words, " "); word; word = strtok(NULL, " "))
        argv[argc++] = word;

    struct options options = {.port = 8000, .length = 7};
    const struct flag_group groups[] = {{"All", flags, &options}, {0}};
    const struct command_line command = {.groups = groups, .model = &options.model};
    const bool ok = flags_parse(&command, argc, argv, error);
    assert_int_equal(ok, error->kind == ERROR_NONE);
    return options;
}

static struct options parse_good(const char *line)
{
    struct error error = {0};
    const struct options options = parse(line, &error);
    assert_string_equal(error.message, "");
    return options;
}

TEST(flags_are_spelled_as_for_vllm)
{
    assert_int_equal(parse_good("m").port, 8000);
    assert_int_equal(parse_good("m --port 1 --port=2").port, 2);
    assert_int_equal(parse_good("m --max_len 5").length, 5);
    assert_string_equal(parse_good("m -d half").dtype, "half");
    assert_string_equal(parse_good("--port 1 m").model, "m");
    assert_string_equal(parse_good("--model m").model, "m");
    assert_true(parse_good("m --no-cache").no_cache);
    assert_false(parse_good("m --no_cache --cache").no_cache);
}

TEST(numbers_take_size_suffixes)
{
    assert_int_equal(parse_good("m --max-len 8k").length, 8000);
    assert_int_equal(parse_good("m --max-len 8K").length, 8192);
    assert_int_equal(parse_good("m --max-len 25.6k").length, 25600);
    assert_int_equal(parse_good("m --max-len auto").length, 0);
    assert_int_equal(parse_good("m --max-len -1").length, 0);
    assert_int_equal(parse_good("m --bytes 5G").bytes, (size_t)5 << 30);
    assert_true(parse_good("m --rate 0.25").rate == 0.25);
}

TEST(a_list_runs_until_the_next_flag)
{
    const struct options options = parse_good("m --names a b --port 1");
    assert_int_equal(options.names.count, 2);
    assert_string_equal(options.names.items[1], "b");
    assert_int_equal(options.port, 1);
}

TEST(mistakes_are_named)
{
    static const char *const cases[][2] = {
        {"", "MODEL is missing"},
        {"m n", "unexpected argument 'n'"},
        {"m --prot=1", "unknown flag --prot"},
        {"m --no-port", "unknown flag --no-port"},
        {"m --port", "--port needs a value"},
        {"m --port --cache", "--port needs a value"},
        {"m --port 65536", "--port must be at most 65535"},
        {"m --port -1", "--port must be at least 0"},
        {"m --port 1.5", "--port takes a whole number"},
        {"m --port 0x10", "--port takes a whole number"},
        {"m --bytes 4GB", "--bytes takes a whole number"},
        {"m --max-len 3G", "--max-len must be at most 2147483647"},
        {"m --rate nan", "--rate takes a number"},
        {"m --dtype hal", "--dtype must be one of auto|half"},
        {"m --cache=false", "--no-cache turns it off"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error = {0};
        parse(cases[i][0], &error);
        if (!strstr(error.message, cases[i][1]))
            fail_msg("'%s' gave '%s'", cases[i][0], error.message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flags_are_spelled_as_for_vllm),
        cmocka_unit_test(numbers_take_size_suffixes),
        cmocka_unit_test(a_list_runs_until_the_next_flag),
        cmocka_unit_test(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
