/* Each format as regular expressions. Validators disagree at the edges, so we write the part that
 * they all take: no leap second, no quoted mailbox, no port above 65535. */
#include "text/schema/formats.h"

#include "text/grammar/regex.h"

#define HEX "[0-9A-Fa-f]"
#define ALNUM "[A-Za-z0-9]"

/* RFC 3339. There is no year 0, and a century is a leap year if 400 divides it. */
#define YEAR "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
#define FOURTH "(?:0[48]|[2468][048]|[13579][26])"
#define LEAP_YEAR "(?:[0-9]{2}" FOURTH "|" FOURTH "00)"
#define MONTH_AND_DAY                                                                              \
    "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|"                  \
    "(?:0[13578]|1[02])-31)"
#define DATE "(?:" YEAR "-" MONTH_AND_DAY "|" LEAP_YEAR "-02-29)"
#define CLOCK "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
#define TIME CLOCK ":[0-5][0-9](?:\\.[0-9]{1,9})?(?:Z|[+-]" CLOCK ")"

/* Its appendix A. Longer counts would overflow Python's timedelta. */
#define COUNT "[0-9]{1,6}"
#define DAYS "(?:" COUNT "Y(?:" COUNT "M)?(?:" COUNT "D)?|" COUNT "M(?:" COUNT "D)?|" COUNT "D)"
#define HOURS "T(?:" COUNT "H(?:" COUNT "M)?(?:" COUNT "S)?|" COUNT "M(?:" COUNT "S)?|" COUNT "S)"
#define DURATION "P(?:" DAYS "(?:" HOURS ")?|" HOURS "|" COUNT "W)"

/* RFC 3986, section 3.2.2. */
#define OCTET "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
#define IPV4 "(?:" OCTET "\\.){3}" OCTET
#define GROUP HEX "{1,4}"
#define GROUPS(count) "(?:" GROUP ":){" #count "}"
#define GAP_AFTER(most) "(?:" GROUP "(?::" GROUP "){0," #most "})?::"
#define LAST_TWO "(?:" GROUP ":" GROUP "|" IPV4 ")"
// clang-format off
#define IPV6                                                                                       \
    "(?:(?:" GROUPS(6) "|::" GROUPS(5) "|" GAP_AFTER(0) GROUPS(4) "|" GAP_AFTER(1) GROUPS(3)       \
    "|" GAP_AFTER(2) GROUPS(2) "|" GAP_AFTER(3) GROUPS(1) "|" GAP_AFTER(4) ")" LAST_TWO            \
    "|" GAP_AFTER(5) GROUP "|" GAP_AFTER(6) ")"
// clang-format on

/* RFC 1123. A last label that starts with a digit could be taken for a number. */
#define HOSTNAME                                                                                   \
    "(?:" ALNUM "(?:[A-Za-z0-9-]{0,61}" ALNUM ")?\\.)*[A-Za-z](?:[A-Za-z0-9-]{0,61}" ALNUM ")?"
#define LABEL ALNUM "+(?:-" ALNUM "+)*"
#define LAST_LABEL "[A-Za-z]" ALNUM "*(?:-" ALNUM "+)*"

/* RFC 5321's dot-string. */
#define ATOM "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
#define EMAIL ATOM "(?:\\." ATOM ")*@(?:" LABEL "\\.)+[A-Za-z]{2,}"

/* RFC 3986, with the hosts and ports that WHATWG's parser takes too. */
#define ESCAPE "%" HEX "{2}"
#define URI_CHARACTER(others) "(?:[A-Za-z0-9._~!$&'()*+,;=" others "-]|" ESCAPE ")"
#define PORT "(?:[0-5]?[0-9]{1,4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"
#define HOST "(?:(?:" LABEL "\\.)*" LAST_LABEL "|" IPV4 "|\\[" IPV6 "\\])"
#define AUTHORITY "//(?:" URI_CHARACTER(":") "+@)?" HOST "(?::" PORT ")?"
#define PATH "(?:/" URI_CHARACTER(":@/") "*)?"
#define ROOTLESS_PATH URI_CHARACTER(":@") URI_CHARACTER(":@/") "*"
#define URI_END "(?:\\?" URI_CHARACTER(":@/?") "*)?(?:#" URI_CHARACTER(":@/?") "*)?"
#define SCHEME "[A-Za-z][A-Za-z0-9+.-]*:"
#define URI                                                                                        \
    "(?:" SCHEME "(?:" AUTHORITY PATH "|" ROOTLESS_PATH ")|file:///" ROOTLESS_PATH ")" URI_END
#define RELATIVE_PATH "(?:/(?:" ROOTLESS_PATH ")?|" URI_CHARACTER("@") "+" PATH ")?"
#define URI_REFERENCE URI "|(?:" AUTHORITY PATH "|" RELATIVE_PATH ")" URI_END

/* That parser wants a host after these schemes, and after "file" no user or port. */
#define WEB_SCHEME "(?:[Hh][Tt][Tt][Pp][Ss]?|[Ww][Ss][Ss]?|[Ff][Tt][Pp])"
#define NOT_URL "(?:" WEB_SCHEME ":[^/]|[Ff][Ii][Ll][Ee]://[^/]*[:@]).*"

/* RFC 6570. */
#define VARIABLE "[A-Za-z0-9_]+(?:\\.[A-Za-z0-9_]+)*(?:\\*|:[1-9][0-9]{0,2})?"
#define URI_TEMPLATE                                                                               \
    "(?:[A-Za-z0-9._~!$&()*+,;=:@/?#\\[\\]-]|" ESCAPE "|\\{[+#./;?&]?" VARIABLE "(?:," VARIABLE    \
    ")*\\})*"

/* RFC 6901. */
#define POINTER "(?:/(?:[^~/]|~[01])*)*"

/* Plain regular expressions, with groups one deep. */
#define ESCAPED "\\\\[dDwWsSnt.*+?()\\[\\]{}|^$/\\\\-]"
#define CLASS "\\[\\^?(?:a-z|A-Z|a-f|A-F|0-9|1-9|[A-Za-z0-9 _.,:;@#%+*/!?=]|" ESCAPED ")+-?\\]"
#define SINGLE "(?:[A-Za-z0-9 _.,:;@#%&=<>/!~'\"-]|" ESCAPED "|" CLASS ")"
#define TIMES "(?:(?:[*+?]|\\{[0-9]{1,3},?\\}|\\{[01],[1-9][0-9]?\\})\\?\?)?"
#define FLAT_REGEX "(?:" SINGLE TIMES "|[|^$])*"
#define REGEX "(?:" SINGLE TIMES "|[|^$]|\\((?:\\?:)?" FLAT_REGEX "\\)" TIMES ")*"

/* RFC 9562. */
#define UUID_OF(version, variant)                                                                  \
    HEX "{8}-" HEX "{4}-" version HEX "{3}-" variant HEX "{3}-" HEX "{12}"
#define UUID(version) UUID_OF(#version, "[89ABab]")

static const struct format {
    const char *names;
    const char *written;
    const char *sign;     /* no validator takes a string that has no match of this in it */
    const char *excepted; /* from what is written */
    int32_t longest;
} formats[] = {
    {"date-time", DATE "T" TIME, "-[^-]*-[^-]*:"},
    {"date", DATE, "^[^:-]{4}-[^:-]{2}-[^:-]{2}\\n?$"},
    {"time", TIME, "^[^:-]{2}:"},
    {"duration", DURATION, "P"},
    {"email|idn-email", EMAIL, "@"},
    {"hostname|idn-hostname", HOSTNAME, "^[^:@/]+$", .excepted = "(?:.*\\.)?[^.]{2}--.*",
     .longest = 253},
    {"ipv4", IPV4, "^[0-9.]+$"},
    {"ipv6", IPV6, "^[0-9A-Fa-f.]*:"},
    {"ipvanyaddress", IPV4 "|" IPV6},
    {"uri|iri", URI, ":", .excepted = NOT_URL},
    {"uri-reference|iri-reference", URI_REFERENCE},
    {"uri-template", URI_TEMPLATE},
    {"json-pointer", POINTER, "^(?:/|$)"},
    {"relative-json-pointer", "(?:0|[1-9]{1,3})(?:#|" POINTER ")"},
    {"regex", REGEX},
    {"uuid", UUID_OF(HEX, HEX), "^[^-]{8}-[^-]{4}-[^-]{4}-"},
    {"uuid1", UUID(1)},
    {"uuid3", UUID(3)},
    {"uuid4", UUID(4)},
    {"uuid5", UUID(5)},
    {"uuid6", UUID(6)},
    {"uuid7", UUID(7)},
    {"uuid8", UUID(8)},
};

static phrase make_format(struct compiler *compiler, const struct format *format, enum fit fit)
{
    struct phrasebook *book = compiler->book;
    if (fit != FIT_WITHIN)
        return format->sign ? regex_maybe_within(book, str_from(format->sign)) : compiler->any_text;

    phrase strings = regex_whole(book, str_from(format->written));
    if (format->excepted)
        strings = phrase_except(book, strings, regex_whole(book, str_from(format->excepted)));
    if (format->longest) {
        const phrase short_enough =
            phrase_repeat(book, compiler->any_character, 0, format->longest);
        strings = phrase_both(book, strings, short_enough);
    }
    return strings;
}

phrase formats_find(struct compiler *compiler, struct str name, enum fit fit)
{
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (!str_is_among(name, str_from(formats[i].names)))
            continue;

        const char *key = arena_format(&compiler->arena, "format %zu %d", i, fit);
        phrase *strings = compiler_recall(compiler, key);
        if (!strings) {
            strings = compiler_alloc(compiler, 1, sizeof *strings);
            *strings = make_format(compiler, &formats[i], fit);
            compiler_remember(compiler, key, strings);
        }
        return *strings;
    }
    return compiler->any_text;
}
