/* Cuts the text at every added token, then lets each token change the parts beside it. */
#include "text/tokenizer/python_split.h"

#include "text/tokenizer/unicode.h"

/* As Python's str.isspace. */
static bool is_space(int32_t code)
{
    return unicode_is_space(code) || (code >= 0x1C && code <= 0x1F);
}

static void trim_start(struct buffer *part)
{
    size_t start = 0;
    for (size_t at = 0; at < part->size && is_space(unicode_next(buffer_str(part), &at));)
        start = at;
    if (start == 0)
        return;
    memmove(part->data, part->data + start, part->size - start);
    buffer_truncate(part, part->size - start);
}

static void trim_end(struct buffer *part)
{
    for (size_t at = part->size; at > 0 && is_space(unicode_previous(buffer_str(part), &at));)
        buffer_truncate(part, at);
}

/* The token that `text` is as a whole, or NULL. */
static const struct added_token *token_of(const struct python_split *split, struct str text)
{
    const struct added_token *token = added_set_longest(&split->added->raw, text);
    return token && token->text.size == text.size ? token : NULL;
}

/* Moves each part one place to the left, and reads a token or the text up to one into `right`. */
static void advance(struct python_split *split)
{
    const struct buffer spare = split->given;
    split->given = split->left;
    split->left = split->middle;
    split->middle = split->right;
    split->right = spare;

    const struct str rest = split->rest;
    const struct added_token *token = NULL;
    size_t size = 0;
    while (size < rest.size &&
           !(token = added_set_longest(&split->added->raw, str_slice(rest, size, rest.size))))
        size++;
    if (token && size == 0)
        size = token->text.size;
    buffer_truncate(&split->right, 0);
    buffer_append(&split->right, str_slice(rest, 0, size));
    split->rest = str_slice(rest, size, rest.size);
}

static void apply_token(struct python_split *split, const struct added_token *token)
{
    struct buffer *left = &split->left, *middle = &split->middle, *right = &split->right;
    const bool touches_left = left->size > 0 && left->data[left->size - 1] != ' ';
    const bool touches_right = right->size > 0 && right->data[0] != ' ';
    if (token->rstrip)
        trim_start(right);
    if (token->lstrip)
        trim_end(left);
    if (!token->single_word || !(touches_left || touches_right))
        return;

    if (touches_left) {
        buffer_append(left, buffer_str(middle));
    } else {
        buffer_append(middle, buffer_str(right));
        buffer_truncate(right, 0);
        buffer_append(right, buffer_str(middle));
    }
    buffer_truncate(middle, 0);
}

bool python_split_next(struct python_split *split, struct str *part, int32_t *id)
{
    do {
        if (split->rest.size + split->left.size + split->middle.size + split->right.size == 0)
            return false;
        advance(split);
        const struct added_token *token = token_of(split, buffer_str(&split->middle));
        if (token)
            apply_token(split, token);
    } while (split->given.size == 0);

    *part = buffer_str(&split->given);
    const struct added_token *token = token_of(split, *part);
    *id = token ? token->id : -1;
    return true;
}

void python_split_free(struct python_split *split)
{
    buffer_free(&split->given);
    buffer_free(&split->left);
    buffer_free(&split->middle);
    buffer_free(&split->right);
}
