/* probe_video COUNT SECONDS FILE... reads COUNT frames of each file into FILE.out, and cancels the
 * work after SECONDS. It prints a line for each: its facts as JSON, or its error's kind and
 * message. With a COUNT of 0 the files are only opened. */
#include "media/sound_and_video.h"
#include "media/video.h"

struct recording {
    FILE *output;
    struct video_facts facts;
    int frames;
};

static void record(void *context, int index, int repeats, const struct image *frame)
{
    struct recording *recording = context;
    assert(index == recording->frames);
    assert(frame->width == recording->facts.width && frame->height == recording->facts.height);
    for (int i = 0; i < repeats; i++)
        fwrite(frame->pixels, (size_t)frame->width * 3, frame->height, recording->output);
    recording->frames += repeats;
}

static void probe(const char *path, int count, const atomic_bool *cancelled)
{
    const struct str file = read_whole(path);
    struct recording recording = {open_output(path)};
    const struct video_facts *facts = &recording.facts;
    struct error error = {0};
    struct video *video = video_open(file, cancelled, &recording.facts, &error);
    free((char *)file.data);
    const bool ok = video && (count == 0 || video_read(video, count, record, &recording, &error));
    video_close(video);
    fclose(recording.output);

    assert(ok == (error.kind == ERROR_NONE) && (!ok || recording.frames == count));
    if (!print_error(&error))
        printf("{\"width\": %d, \"height\": %d, \"frames\": %d, \"seconds\": %.6f, "
               "\"has_sound\": %d}\n",
               facts->width, facts->height, facts->frames, facts->seconds, facts->has_sound);
}

int main(int argc, char **argv)
{
    assert(argc > 3);
    const int descriptors = count_descriptors();
    const atomic_bool *cancelled = cancel_after(strtod(argv[2], NULL));
    for (int i = 3; i < argc; i++)
        probe(argv[i], (int)strtol(argv[1], NULL, 10), cancelled);
    assert_nothing_is_left(descriptors);
}
