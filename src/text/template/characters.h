/* UTF-8 text seen as Python sees a str: as code points. Offsets are in bytes. */
#pragma once

#include "text/template/run.h"

/* The offset of the character after the one at `at`, and of the one before `at`. */
size_t jinja_next_character(struct str text, size_t at);
size_t jinja_previous_character(struct str text, size_t at);

size_t jinja_count_characters(struct str text);

/* The code point at `at`; U+FFFD if the bytes are not UTF-8. */
int32_t jinja_character_at(struct str text, size_t at);

void jinja_write_character(struct run *run, int32_t code);

bool jinja_is_space(int32_t code);
bool jinja_is_letter(int32_t code);
bool jinja_is_printable(int32_t code);

/* The offset of the first character from `at` on that is not white space. */
size_t jinja_skip_space(struct str text, size_t at);

/* The offset at which the white space that ends at `end` begins. */
size_t jinja_skip_space_back(struct str text, size_t end);

enum letter_case {
    CASE_LOWER,
    CASE_UPPER,
    CASE_CAPITALIZE, /* as str.capitalize */
    CASE_TITLE,      /* as str.title */
};

void jinja_write_in_case(struct run *run, struct str text, enum letter_case target);
struct str jinja_change_case(struct run *run, struct str text, enum letter_case target);

/* str.islower or str.isupper. */
bool jinja_is_in_case(struct run *run, struct str text, enum letter_case target);
