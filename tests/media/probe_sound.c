/* probe_sound samples|mel MAX_SECONDS FILE... decodes all the files at once, each on its own
 * thread, and writes the floats to FILE.out. It prints a line for each: "ok", or its error's kind
 * and message. With `cancel` for the first word, the work is cancelled after MAX_SECONDS. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>

#include "base/memory.h"
#include "media/mel.h"
#include "media/sound_and_video.h"

static const struct mel_settings omni = {
    .rate = 16000, .window = 400, .hop = 160, .bands = 128, .padded_samples = 300 * 16000};

struct task {
    pthread_t thread;
    const char *path;
    bool wants_mel;
    struct sound_options options;
    struct error error;
};

static void *run(void *context)
{
    struct task *task = context;
    const struct str file = read_whole(task->path);
    struct sound sound;
    if (sound_decode(file, task->options, &sound, &task->error)) {
        FILE *output = open_output(task->path);
        if (task->wants_mel) {
            float *features = mel_features(omni, &sound);
            fwrite(features, omni.bands * sizeof(float), mel_frames(omni, sound.count), output);
            free(features);
        } else {
            fwrite(sound.samples, sizeof(float), sound.count, output);
        }
        fclose(output);
        free(sound.samples);
    } else {
        assert(task->error.kind != ERROR_NONE);
    }
    free((char *)file.data);
    return NULL;
}

int main(int argc, char **argv)
{
    assert(argc > 3);
    const int count = argc - 3, descriptors = count_descriptors();
    const double seconds = strtod(argv[2], NULL);
    const bool cancels = strcmp(argv[1], "cancel") == 0;
    const struct sound_options options = {omni.rate, cancels ? 1e6 : seconds,
                                          cancels ? cancel_after(seconds) : NULL};

    struct task *tasks = memory_alloc(count, sizeof *tasks);
    for (int i = 0; i < count; i++) {
        tasks[i] = (struct task){
            .path = argv[3 + i], .wants_mel = strcmp(argv[1], "mel") == 0, .options = options};
        pthread_create(&tasks[i].thread, NULL, run, &tasks[i]);
    }
    for (int i = 0; i < count; i++) {
        pthread_join(tasks[i].thread, NULL);
        if (!print_error(&tasks[i].error))
            puts("ok");
    }
    free(tasks);
    assert_nothing_is_left(descriptors);
}
