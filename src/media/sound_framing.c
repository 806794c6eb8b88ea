/* Walks the chunks of WAV, the pages of Ogg and the frames of MP3. */
#include "media/sound_framing.h"

#include <endian.h>

#include "base/memory.h"

enum {
    RIFF_HEADER = 12,
    CHUNK_HEADER = 8,
    STREAMED_SIZE = 1 << 28, /* a WAV header that claims as much is taken not to know */
    MISCOUNTED_BYTES = 64,   /* some writers count their header too */
    OGG_HEADER = 27,         /* of a page, up to the sizes of its segments */
    OGG_SERIAL = 14,
    ID3_HEADER = 10,
    ID3_TAIL = 128,
    MP3_HEADER = 4,
    XING_HEADER = 12, /* its name, its flags and the count of frames */
};

static bool has_at(struct str file, size_t offset, struct str text)
{
    return offset <= file.size && str_starts_with(str_slice(file, offset, file.size), text);
}

static uint32_t little_endian_at(struct str file, size_t offset)
{
    uint32_t value;
    memcpy(&value, file.data + offset, sizeof value);
    return le32toh(value);
}

/* The offset of a WAV file's first chunk of this name, or 0. */
static size_t find_chunk(struct str file, struct str name)
{
    for (size_t at = RIFF_HEADER; at + CHUNK_HEADER <= file.size;) {
        if (has_at(file, at, name))
            return at;
        at += CHUNK_HEADER + ROUND_UP((size_t)little_endian_at(file, at + 4), 2);
    }
    return 0;
}

static bool is_plain_wav(struct str file)
{
    /* PCM, Microsoft's ADPCM, float, A-law, mu-law, IMA ADPCM, GSM, extensible. */
    static const uint16_t encodings[] = {1, 2, 3, 6, 7, 0x11, 0x31, 0xfffe};
    if (!(has_at(file, 0, STR("RIFF")) || has_at(file, 0, STR("RF64"))) ||
        !has_at(file, 8, STR("WAVE")))
        return false;
    const size_t format = find_chunk(file, STR("fmt "));
    if (!format || format + CHUNK_HEADER + 4 > file.size)
        return false;
    for (size_t i = 0; i < COUNT_OF(encodings); i++)
        if (encodings[i] == (uint16_t)little_endian_at(file, format + CHUNK_HEADER))
            return true;
    return false;
}

/* A writer that cannot seek leaves the size of the samples huge, which libsndfile understands, or
 * zero, which it does not. Returns the offset of such a zero, or 0. */
static size_t find_unknown_size(struct str wav)
{
    const size_t data = find_chunk(wav, STR("data"));
    const bool is_complete = little_endian_at(wav, 4) == wav.size - CHUNK_HEADER;
    return data && !is_complete && little_endian_at(wav, data + 4) == 0 ? data + 4 : 0;
}

static bool is_wav_cut_short(struct str wav)
{
    const size_t data = find_chunk(wav, STR("data"));
    const size_t size = data ? little_endian_at(wav, data + 4) : 0;
    return size < STREAMED_SIZE && data + CHUNK_HEADER + size > wav.size + MISCOUNTED_BYTES;
}

static struct sound_framing read_ogg(struct str file)
{
    /* libsndfile silently skips a gap between pages, and stops where a second stream begins. */
    bool is_plain = has_at(file, OGG_HEADER + 1, STR("OpusHead"));
    size_t at = 0;
    while (has_at(file, at, STR("OggS"))) {
        const size_t sizes = at + OGG_HEADER;
        if (sizes > file.size)
            return (struct sound_framing){.is_cut_short = true};
        is_plain &= little_endian_at(file, at + OGG_SERIAL) == little_endian_at(file, OGG_SERIAL);
        const size_t end = sizes + (uint8_t)file.data[sizes - 1];
        at = end;
        for (size_t i = sizes; i < MIN_OF(end, file.size); i++)
            at += (uint8_t)file.data[i];
    }
    return (struct sound_framing){is_plain && at + OGG_HEADER > file.size ? "Opus" : NULL,
                                  .is_cut_short = at > file.size};
}

static size_t skip_id3(struct str file)
{
    if (file.size < ID3_HEADER || !has_at(file, 0, STR("ID3")))
        return 0;
    size_t size = 0;
    for (int i = 6; i < ID3_HEADER; i++)
        size = size << 7 | (file.data[i] & 0x7f);
    return ID3_HEADER + size;
}

struct mp3_frame {
    size_t size;    /* 0 if these bytes begin no frame of layer III */
    size_t content; /* the offset past its header and side information */
};

static struct mp3_frame mp3_frame_at(struct str file, size_t offset)
{
    enum {
        MPEG_2_5,
        NO_VERSION,
        MPEG_2,
        MPEG_1
    };
    static const int rates[4][4] = {[MPEG_1] = {44100, 48000, 32000},
                                    [MPEG_2] = {22050, 24000, 16000},
                                    [MPEG_2_5] = {11025, 12000, 8000}};
    static const int kilobits[2][16] = {
        {0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160},
        {0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320},
    };
    const uint8_t *header = (const uint8_t *)file.data + offset;
    const int version = header[1] >> 3 & 3, rate = rates[version][header[2] >> 2 & 3];
    const bool is_long = version == MPEG_1, is_mono = header[3] >> 6 == 3;
    const int bytes_a_second = kilobits[is_long][header[2] >> 4] * 125;
    if (header[0] != 0xff || (header[1] & 0xe6) != 0xe2 || !rate || !bytes_a_second)
        return (struct mp3_frame){0};
    return (struct mp3_frame){
        (is_long ? 1152 : 576) * bytes_a_second / rate + (header[2] >> 1 & 1),
        offset + MP3_HEADER + (is_long ? (is_mono ? 17 : 32) : (is_mono ? 9 : 17)),
    };
}

/* The count of frames that an encoder which could seek has left in the first one; or 0. */
static size_t count_promised_frames(struct str file, size_t first)
{
    const struct mp3_frame frame = mp3_frame_at(file, first);
    const size_t at = frame.content;
    if (!frame.size || at + XING_HEADER > file.size ||
        !(has_at(file, at, STR("Xing")) || has_at(file, at, STR("Info"))))
        return 0;
    return file.data[at + 7] & 1 ? __builtin_bswap32(little_endian_at(file, at + 8)) : 0;
}

/* Frames are counted because the count of bytes beside theirs may include tags, which people edit.
 * The first frame holds no sound, and the count may be with it or without. */
static bool is_mp3_cut_short(struct str file)
{
    size_t at = skip_id3(file);
    if (at + MP3_HEADER > file.size)
        return false;
    const size_t promised = count_promised_frames(file, at);
    for (size_t seen = 0; promised && seen <= promised; seen++) {
        if (at + MP3_HEADER > file.size)
            return seen < promised || at > file.size;
        const size_t size = mp3_frame_at(file, at).size;
        if (!size)
            return false;
        at += size;
    }
    return at > file.size;
}

struct sound_framing sound_framing_read(struct str file)
{
    if (is_plain_wav(file))
        return (struct sound_framing){"WAV", is_wav_cut_short(file), find_unknown_size(file)};
    if (has_at(file, 0, STR("fLaC"))) {
        const bool has_tag = file.size > ID3_TAIL && has_at(file, file.size - ID3_TAIL, STR("TAG"));
        return (struct sound_framing){"FLAC", .tag_size = has_tag ? ID3_TAIL : 0};
    }
    if (has_at(file, 0, STR("OggS")))
        return read_ogg(file);
    return (struct sound_framing){.is_cut_short = is_mp3_cut_short(file)};
}
