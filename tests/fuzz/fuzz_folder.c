/* Plans a model of sentence-transformers whose weights are in shards. The parts are the files that
 * `listings` names; the rest of the folder stays as it is. */
#include <sys/stat.h>
#include <unistd.h>

#include "engine/runner.h"
#include "fuzz/fuzz.h"

static const char *const listings[] = {
    "modules.json",          "model.safetensors.index.json",      "sentence_bert_config.json",
    "tokenizer_config.json", "config_sentence_transformers.json", "1_Pooling/config.json",
    "2_Dense/config.json",
};

static void lay_out_folder(void)
{
    static const char *const folders[] = {"1_Pooling", "2_Dense"};
    static const char *const fixed[] = {"config.json", "a.safetensors", "b.safetensors",
                                        "2_Dense/model.safetensors"};
    int failure = 0;
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        failure |= mkdir(fuzz_write(folders[i], STR("")), S_IRWXU);
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        failure |= symlink(fuzz_fixture(fixed[i]), fuzz_write(fixed[i], STR("")));
    assert(!failure);
}

void fuzz_one(struct str input)
{
    static bool is_laid_out;
    if (!is_laid_out)
        lay_out_folder();
    is_laid_out = true;
    for (size_t i = 0; i < COUNT_OF(listings); i++)
        fuzz_write(listings[i], fuzz_next_part(&input));

    struct runner runner = {0};
    struct error error = {0};
    fuzz_outcome(runner_plan(&runner, &(struct engine_options){fuzz_folder()}, &error), &error);
    runner_free(&runner);
}
