/* What the parts of the flag parser share. */
#pragma once

#include "base/array.h"
#include "flags/flags.h"

/* The flags of every command that has a MODEL. */
struct general {
    const char *model, *config;
};

extern const struct flag general_flags[];

/* A flag that the command takes. */
struct known_flag {
    const struct flag *flag;
    void *field;
    bool optional;  /* its default is NULL or zero, for which "" and "None" stand */
    json_t *dotted; /* what its dotted keys add up to so far, or NULL */

    const struct vllm_rule *rule; /* in place of a field, if the flag is not implemented */
    const struct mention *last;   /* of such a flag: the one that counts */
};

typedef ARRAY(struct known_flag) known_flags;

/* A flag as it was given, on the command line or in the file. */
struct mention {
    struct known_flag *known;
    bool negated;
    struct str keys;         /* ".a.b" after the name of a JSON flag, or empty */
    struct text_list values; /* none for a switch, and one for anything else but a list */
    const char *place;       /* the file, line and key; NULL on the command line */
};

/* flags_names.c */

/* Adds the flag, unless its name is taken. */
void flags_add(known_flags *known, struct known_flag flag);

/* Sets the mention's flag, negation and keys from `typed`, which has its dashes and no value. */
bool flags_look_up(const known_flags *known, struct str typed, struct mention *mention,
                   struct error *error);

/* flags_values.c */

/* Whether the field is one text, object or whole number, and holds none. */
bool flags_is_unset(const struct flag *flag, const void *field);

bool flags_store(const struct mention *mention, struct flag_storage *storage, struct error *error);

/* After the last store, puts the object of the flag's dotted keys, if any, in its field. */
void flags_finish_dotted(const struct known_flag *known);

/* vllm_flags.c */

void vllm_flags_add(known_flags *known, struct arena *arena);

/* For a flag with a rule: fails if it is refused, and logs a line if it is ignored. */
bool vllm_flags_check(const struct mention *mention, struct error *error);
void vllm_flags_log(const struct mention *mention);

/* flags_config.c */

typedef ARRAY(struct mention) mentions;

/* Appends the flags that the YAML file gives. */
bool flags_read_config(const char *path, const known_flags *known, mentions *found,
                       struct arena *arena, struct error *error);
