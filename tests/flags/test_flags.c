/* The flag parser. */
#include "unit.h"

#include <unistd.h>

#include "base/memory.h"
#include "base/str.h"
#include "flags/flags.h"

struct options {
    const char *model, *dtype, *token;
    int length, port, ports, split, nodes;
    size_t bytes;
    double rate;
    bool no_cache;
    struct text_list names;
    json_t *patch;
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
    {"ports-open", OPTION(ports)},
    {"split", OPTION(split), .alias = "sp"},
    {"patch", OPTION(patch), .alias = "pa"},
    {"nnodes", OPTION(nodes)},
    {"token", OPTION(token), .choices = "good", .secret = true},
    {0},
};

static struct flag_storage storage;

/* Splits `line` at spaces. The options are valid until the next call. */
static struct options parse(const char *line, struct error *error)
{
    flags_free_storage(&storage);
    static char words[256];
    snprintf(words, sizeof words, "%s", line);
    char *argv[32];
    int argc = 0;
    for (char *word = strtok(words, " "); word; word = strtok(NULL, " "))
        argv[argc++] = word;

    struct options options = {.port = 8000, .length = 7};
    const struct flag_group groups[] = {{"All", flags, &options}, {0}};
    const struct command_line command = {.groups = groups, .model = &options.model};
    const bool ok = flags_parse(&command, argc, argv, &storage, error);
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

TEST(a_prefix_stands_for_its_flag_and_a_whole_name_wins)
{
    assert_int_equal(parse_good("m --max_le=5").length, 5);
    assert_int_equal(parse_good("m --port 5").port, 5);
    assert_int_equal(parse_good("m --ports 5").ports, 5);
    assert_true(parse_good("m --no-cac").no_cache);
    assert_int_equal(parse_good("m -sp 2").split, 2);
    assert_int_equal(parse_good("m -sp=2").split, 2);
}

static void assert_json(json_t *json, const char *expected)
{
    char text[256] = {0};
    json_dumpb(json, text, sizeof text - 1, JSON_COMPACT | JSON_SORT_KEYS);
    for (char *quote; (quote = strchr(text, '"'));)
        *quote = '\'';
    assert_string_equal(text, expected);
}

TEST(json_comes_whole_or_by_dotted_keys)
{
    static const char *const cases[][2] = {
        {"m --patch {\"a\":1} --patch={\"b\":[2]}", "{'b':[2]}"},
        {"m --patch.a_b.c_d 4 --patch.a_b.e=x=y -pa.f true",
         "{'a_b':{'c_d':4,'e':'x=y'},'f':true}"},
        {"m --pat.a 2K --patch.b -0.5 --patch.c \"1\"", "{'a':2048,'b':-0.5,'c':'1'}"},
        {"m --patch.a [1] --patch.a+ x,y", "{'a':[1,'x','y']}"},
        {"m --patch.a 1 --patch.a.b 2 --patch.a {\"c\":3}", "{'a':{'b':2,'c':3}}"},
        {"m --patch.b 2 --patch {\"a\":1}", "{'b':2}"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_json(parse_good(cases[i][0]).patch, cases[i][1]);
    assert_null(parse_good("m").patch);
}

static struct options parse_with_file(const char *yaml, const char *line, struct error *error)
{
    char path[] = "/tmp/flags-XXXXXX.yaml";
    const int file = mkstemps(path, strlen(".yaml"));
    assert_int_equal(write(file, yaml, strlen(yaml)), strlen(yaml));
    close(file);

    char words[256];
    snprintf(words, sizeof words, "%s --config %s", line, path);
    const struct options options = parse(words, error);
    unlink(path);
    assert_true(error->kind == ERROR_NONE || strstr(error->message, path));
    return options;
}

TEST(a_file_gives_flags_and_the_command_line_overrides_them)
{
    const char *yaml =
        "\xEF\xBB\xBFmodel: m\r\n\r\nport: 0x10 # hex\r\nmax_len: 8k\r\ncache: off\r\n"
        "dtype:\r\nrate: 0.1\r\nnames:\r\n- a b\r\n- 1.5\r\npatch:\r\n  a_b: {c: [1, no]}";
    struct error error = {0};
    struct options options = parse_with_file(yaml, "", &error);
    assert_string_equal(error.message, "");
    assert_string_equal(options.model, "m");
    assert_int_equal(options.port, 16);
    assert_int_equal(options.length, 8000);
    assert_true(options.no_cache);
    assert_null(options.dtype);
    assert_true(options.rate == 0.1);
    assert_int_equal(options.names.count, 2);
    assert_string_equal(options.names.items[0], "a b");
    assert_string_equal(options.names.items[1], "1.5");
    assert_json(options.patch, "{'a_b':{'c':[1,false]}}");

    options = parse_with_file(yaml, "other --port 1 --cache --names z", &error);
    assert_string_equal(options.model, "other");
    assert_int_equal(options.port, 1);
    assert_int_equal(options.length, 8000);
    assert_false(options.no_cache);
    assert_int_equal(options.names.count, 1);
}

TEST(mistakes_in_a_file_name_their_line_and_key)
{
    static const char *const cases[][2] = {
        {"\nprot: 1", "line 2, key 'prot': unknown flag --prot; did you mean --port?"},
        {"rate: 1\n\nport: 70000", "line 3, key 'port': --port must be at most"},
        {"port: [1, 2]", "takes one value"},
        {"cache: 'false'", "takes true or false"},
        {"dtype: no", "YAML reads this one as false"},
        {"config: other.yaml", "cannot include"},
        {"rate: 1\n\tport: 1", "line 2: not valid YAML"},
        {"rate: 1\ndtype: \xff", "line 2: not valid YAML"},
        {"names: *a", "line 1, key 'names': an alias has no anchor"},
        {"\nscheduler-cls: x", "line 2, key 'scheduler-cls': --scheduler-cls is not supported"},
        {"- port", "expected lines of `key: value`"},
        {"port: 1\n---\nport: 2", "there is a second"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error = {0};
        parse_with_file(cases[i][0], "m", &error);
        if (!strstr(error.message, cases[i][1]))
            fail_msg("'%s' gave '%s'", cases[i][0], error.message);
    }
}

TEST(vllms_other_flags_pass_if_they_change_nothing)
{
    static const char *const lines[] = {
        "--use-fp64-gumbel m --swap-space 4 --no-enable-chunked-prefill --performance-mo=x",
        "m -O3 -O 2 -cc.mode=3 --compilation-config {} --cudagraph-capture-sizes 1 2 4",
        "m -dp 1 --config-format auto --tokenizer-mode hf --no-enable-lora --hf-config-path None",
        "m -dp 2 --enable-lora --data-parallel-size 1 --no-enable-lora",
    };
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        assert_string_equal(parse_good(lines[i]).model, "m");

    struct error error = {0};
    parse_with_file("data-parallel-size: 4\nenable-lora: false", "m -dp 1", &error);
    assert_string_equal(error.message, "");
}

TEST(a_commands_own_flag_hides_vllms)
{
    assert_int_equal(parse_good("m --nnodes 2").nodes, 2);
    assert_int_equal(parse_good("m --nnod 2").nodes, 2);
}

TEST(a_secret_is_never_repeated)
{
    static const char *const lines[] = {
        "m --token hunter2", "m --token=good hunter2", "m --token good -hunter2",
        "m --tokn=hunter2",  "m --token:hunter2",      "m --token.hunter2",
    };
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        struct error error = {0};
        parse(lines[i], &error);
        assert_non_null(strstr(error.message, "--token"));
        assert_null(strstr(error.message, "hunter2"));
    }
}

TEST(mistakes_are_named)
{
    static const char *const cases[][2] = {
        {"", "MODEL is missing"},
        {"m n", "unexpected argument 'n'"},
        {"m --prot=1", "unknown flag --prot; did you mean --port?"},
        {"m -port 1", "unknown flag -port; did you mean --port?"},
        {"m --no-cahce", "did you mean --no-cache?"},
        {"m --por 1", "--por is ambiguous: it could be --port, --ports-open"},
        {"m --port.a 1", "--port takes no dotted keys"},
        {"m --patch {a:1}", "--patch is not valid JSON at character 2"},
        {"m --patch [1]", "--patch takes a JSON object"},
        {"m --patch.a..b 1", "each after one dot"},
        {"m --patch.a \xff", "--patch is not UTF-8"},
        {"m -dp 2", "--data-parallel-size is not supported, except with the value 1"},
        {"m -dc {\"a\":1}", "--diffusion-config is not supported"},
        {"m --video-pruning-rate 0.5", "--video-pruning-rate is not supported, except"},
        {"m --calculate-kv-scales", "--calculate-kv-scales is not supported"},
        {"m --enable-lora", "--enable-lora is not supported"},
        {"m --reasoning-config.a b", "--reasoning-config is not supported"},
        {"m --rope-theta 1e6", "use --hf-overrides"},
        {"m --swap-spcae", "did you mean --swap-space?"},
        {"m --max-l 1", "it could be --max-len, --max-lo"},
        {"m --config a --config b", "only once"},
        {"m --config /missing.yaml", "/missing.yaml: No such file"},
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
        cmocka_unit_test(a_prefix_stands_for_its_flag_and_a_whole_name_wins),
        cmocka_unit_test(json_comes_whole_or_by_dotted_keys),
        cmocka_unit_test(a_file_gives_flags_and_the_command_line_overrides_them),
        cmocka_unit_test(mistakes_in_a_file_name_their_line_and_key),
        cmocka_unit_test(vllms_other_flags_pass_if_they_change_nothing),
        cmocka_unit_test(a_commands_own_flag_hides_vllms),
        cmocka_unit_test(a_secret_is_never_repeated),
        cmocka_unit_test(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
