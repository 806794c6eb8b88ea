/* The samewise program: finds the subcommand and runs it. */
#include <stdio.h>

#include "base/memory.h"
#include "base/str.h"
#include "cli/allocators.h"
#include "cli/commands.h"
#include "flags/flags.h"

enum {
    SUMMARY_COLUMN = 21
};

static const struct command {
    const char *name, *second_word;
    int (*run)(int argc, char **argv);
    const char *summary; /* NULL for those at the end, which are not for people */
} commands[] = {
    {"serve", NULL, command_serve, "Serve a model over HTTP, with OpenAI's and vLLM's interface"},
    {"chat", NULL, command_chat, "Talk to a model in the terminal"},
    {"run-batch", NULL, command_run_batch, "Answer a file of requests"},
    {"verify", NULL, command_verify, "Serve a model in many ways, and compare the bits"},
    {"bench", "serve", command_bench_serve, "Measure any OpenAI-compatible server under load"},
    {"bench", "throughput", command_bench_throughput, "Measure a model on many requests"},
    {"bench", "latency", command_bench_latency, "Measure a model on one batch of requests"},
    {"bench", "limits", command_bench_limits, "Measure this machine's bandwidth and arithmetic"},
    {"rank", NULL, command_rank},
};

static void print_usage(FILE *out)
{
    fputs("Usage: samewise COMMAND [flags]\n\nCommands:\n", out);
    for (size_t i = 0; i < COUNT_OF(commands) && commands[i].summary; i++) {
        const struct command *command = &commands[i];
        const int width = fprintf(out, "  %s %s", command->name,
                                  command->second_word ? command->second_word : "");
        fprintf(out, "%*s%s\n", SUMMARY_COLUMN - width, "", command->summary);
    }
    fputs("\n`samewise COMMAND --help` lists a command's flags.\n"
          "`samewise --version` prints the version.\n",
          out);
}

static bool is_word(const char *argument, const char *word)
{
    return argument && strcmp(argument, word) == 0;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_usage(stderr);
        return EXIT_USAGE;
    }
    if (is_word(argv[1], "--version") || is_word(argv[1], "-v")) {
        puts("samewise " SAMEWISE_VERSION);
        return EXIT_SUCCESS;
    }

    allocators_install();
    bool needs_second_word = false;
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        const struct command *command = &commands[i];
        if (!is_word(argv[1], command->name))
            continue;
        if (!command->second_word)
            return command->run(argc - 2, argv + 2);
        if (is_word(argv[2], command->second_word))
            return command->run(argc - 3, argv + 3);
        needs_second_word = true;
    }

    const char *unknown = needs_second_word ? argv[2] : argv[1];
    if (is_word(unknown, "--help") || is_word(unknown, "-h") || is_word(unknown, "help")) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    if (unknown)
        fprintf(stderr, "samewise: unknown command '%s'\n\n", unknown);
    print_usage(stderr);
    return EXIT_USAGE;
}
