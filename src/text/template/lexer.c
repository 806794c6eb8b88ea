/* Cuts a template into text and the tokens inside its tags. */
#include "text/template/lexer.h"

#include <ctype.h>
#include <utf8proc.h>

#include "text/template/characters.h"

struct lexer {
    struct run *run;
    struct str source;
    size_t at;
    struct token *tokens;
    size_t count;
};

static struct str rest(const struct lexer *lexer)
{
    return str_slice(lexer->source, lexer->at, lexer->source.size);
}

static void move_to(struct lexer *lexer, size_t end)
{
    for (; lexer->at < end; lexer->at++)
        lexer->run->line += lexer->source.data[lexer->at] == '\n';
}

static bool has_at(const struct lexer *lexer, size_t at, const char *text)
{
    return at <= lexer->source.size &&
           str_starts_with(str_slice(lexer->source, at, lexer->source.size), str_from(text));
}

static struct token *add_token(struct lexer *lexer, enum token_kind kind, struct str text)
{
    lexer->tokens = jinja_grow(lexer->run, lexer->tokens, lexer->count, sizeof *lexer->tokens);
    lexer->tokens[lexer->count] = (struct token){kind, lexer->run->line, text};
    return &lexer->tokens[lexer->count++];
}

/* If `closer` is at `at`, perhaps after a mark: where the next text begins. Otherwise 0. */
static size_t match_closer(const struct lexer *lexer, size_t at, const char *closer)
{
    bool is_block = closer[0] != '}';
    if (has_at(lexer, at, "-") && has_at(lexer, at + 1, closer))
        return jinja_skip_space(lexer->source, at + 3);
    if (is_block && has_at(lexer, at, "+") && has_at(lexer, at + 1, closer))
        return at + 3;
    if (has_at(lexer, at, closer))
        return at + 2 + (is_block && has_at(lexer, at + 2, "\n"));
    return 0;
}

/* Where the inside begins of the tag that opens at `tag`. */
static size_t after_opener(const struct lexer *lexer, size_t tag)
{
    return tag + 2 + (has_at(lexer, tag + 2, "-") || has_at(lexer, tag + 2, "+"));
}

/* If {% word %} is at `tag`: where the next text begins. Otherwise 0. */
static size_t match_bare_tag(const struct lexer *lexer, size_t tag, const char *word)
{
    if (!has_at(lexer, tag, "{%"))
        return 0;
    size_t at = jinja_skip_space(lexer->source, after_opener(lexer, tag));
    if (!has_at(lexer, at, word))
        return 0;
    return match_closer(lexer, jinja_skip_space(lexer->source, at + strlen(word)), "%}");
}

/* Adds the text up to the tag at `tag`, less the white space that the tag strips. */
static void lex_text(struct lexer *lexer, size_t tag)
{
    struct str text = str_slice(lexer->source, lexer->at, tag);
    if (has_at(lexer, tag + 2, "-")) {
        text.size = jinja_skip_space_back(text, text.size);
    } else if (tag < lexer->source.size && !has_at(lexer, tag + 2, "+") &&
               !has_at(lexer, tag, "{{")) {
        const char *newline = memrchr(text.data, '\n', text.size);
        size_t line = newline ? (size_t)(newline + 1 - text.data) : 0;
        bool starts_line = newline || lexer->at == 0 || text.data[-1] == '\n';
        if (starts_line && jinja_skip_space(text, line) == text.size)
            text.size = line;
    }

    if (text.size > 0)
        add_token(lexer, TOKEN_TEXT, text);
    move_to(lexer, tag);
}

static void skip_comment(struct lexer *lexer)
{
    for (size_t at = after_opener(lexer, lexer->at); at < lexer->source.size; at++) {
        size_t end = match_closer(lexer, at, "#}");
        if (end > 0) {
            move_to(lexer, end);
            return;
        }
    }
    jinja_syntax_error(lexer->run, "a comment is never closed");
}

static void lex_raw(struct lexer *lexer, size_t start)
{
    /* trim_blocks leaves the newline after {% raw %}. */
    bool trimmed = has_at(lexer, start - 3, "%}\n") && !has_at(lexer, start - 4, "-");
    move_to(lexer, start - trimmed);

    for (size_t tag = lexer->at; tag < lexer->source.size; tag++) {
        size_t end = match_bare_tag(lexer, tag, "endraw");
        if (end > 0) {
            lex_text(lexer, tag);
            move_to(lexer, end);
            return;
        }
    }
    jinja_syntax_error(lexer->run, "'raw' is never closed");
}

static size_t name_size(struct str text)
{
    size_t size = 0;
    for (; size < text.size; size = jinja_next_character(text, size)) {
        int32_t code = jinja_character_at(text, size);
        if (!jinja_is_letter(code) && code != '_' && !(code >= '0' && code <= '9'))
            break;
    }
    return size;
}

static size_t symbol_size(struct lexer *lexer)
{
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (has_at(lexer, lexer->at, pairs[i]))
            return 2;

    struct str text = rest(lexer);
    if (text.data[0] == '\0' || !strchr("+-*/%~()[]{}<>=.:|,", text.data[0]))
        jinja_syntax_error(lexer->run, "unexpected character '%.*s'",
                           (int)jinja_next_character(text, 0), text.data);
    return 1;
}

static const struct token *lex_token(struct lexer *lexer)
{
    struct str text = rest(lexer);
    char first = text.data[0];
    struct value literal = {0};
    enum token_kind kind = TOKEN_LITERAL;
    size_t size;
    if (first == '"' || first == '\'') {
        literal = jinja_read_string(lexer->run, text, &size);
    } else if (isdigit((unsigned char)first)) {
        literal = jinja_read_number(lexer->run, text, text.data[-1] == '.', &size);
    } else {
        size = name_size(text);
        kind = size > 0 ? TOKEN_NAME : TOKEN_SYMBOL;
        if (kind == TOKEN_SYMBOL)
            size = symbol_size(lexer);
    }

    struct token *token = add_token(lexer, kind, str_slice(text, 0, size));
    token->literal = literal;
    move_to(lexer, lexer->at + size);
    return token;
}

/* A tag does not end inside braces, so that {{ {'a': {}} }} works. */
static void lex_tag(struct lexer *lexer, const char *opener, const char *closer)
{
    int open_braces = 0;
    add_token(lexer, TOKEN_SYMBOL, str_from(opener));
    move_to(lexer, after_opener(lexer, lexer->at));

    for (;;) {
        move_to(lexer, jinja_skip_space(lexer->source, lexer->at));
        if (lexer->at == lexer->source.size)
            return; /* the parser says what it expected */

        size_t end = open_braces > 0 ? 0 : match_closer(lexer, lexer->at, closer);
        if (end > 0) {
            add_token(lexer, TOKEN_SYMBOL, str_from(closer));
            move_to(lexer, end);
            return;
        }

        struct str text = lex_token(lexer)->text;
        open_braces += str_equal(text, STR("{")) - str_equal(text, STR("}"));
    }
}

/* A copy in which every line ends with \n, except the last. */
static struct str normalize(struct run *run, struct str source)
{
    char *copy = jinja_alloc(run, source.size + 1, 1);
    size_t size = 0;
    for (size_t at = 0; at < source.size;) {
        utf8proc_int32_t code;
        utf8proc_ssize_t length =
            utf8proc_iterate((const utf8proc_uint8_t *)source.data + at, source.size - at, &code);
        if (length < 0)
            jinja_syntax_error(run, "the template is not UTF-8");

        if (code == '\r' && at + 1 < source.size && source.data[at + 1] == '\n')
            length++;
        code = code == '\r' ? '\n' : code;
        run->line += code == '\n';
        size += utf8proc_encode_char(code, (utf8proc_uint8_t *)copy + size);
        at += length;
    }
    run->line = 1;
    return (struct str){copy, size - (size > 0 && copy[size - 1] == '\n')};
}

static size_t find_tag(const struct lexer *lexer)
{
    const char *text = lexer->source.data;
    for (size_t at = lexer->at; at + 1 < lexer->source.size; at++)
        if (text[at] == '{' && (text[at + 1] == '{' || text[at + 1] == '%' || text[at + 1] == '#'))
            return at;
    return lexer->source.size;
}

const struct token *jinja_lex(struct run *run, struct str source)
{
    struct lexer lexer = {.run = run, .source = normalize(run, source)};
    for (;;) {
        lex_text(&lexer, find_tag(&lexer));
        if (lexer.at == lexer.source.size)
            break;

        size_t raw_start = match_bare_tag(&lexer, lexer.at, "raw");
        if (raw_start > 0)
            lex_raw(&lexer, raw_start);
        else if (has_at(&lexer, lexer.at, "{#"))
            skip_comment(&lexer);
        else if (has_at(&lexer, lexer.at, "{{"))
            lex_tag(&lexer, "{{", "}}");
        else
            lex_tag(&lexer, "{%", "%}");
    }
    add_token(&lexer, TOKEN_END, STR("end of template"));
    return lexer.tokens;
}
