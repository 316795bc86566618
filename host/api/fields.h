/* Reads a request's JSON objects and its query into variables, by tables. What is absent or null leaves its
 * variable alone. Strings and values are borrowed from the request. */
#pragma once

#include "host/api/call.h"

/* No product of this and a unit overflows. */
#define MAX_COUNT (1ULL << 43)

enum field_kind { FIELD_TEXT, FIELD_COUNT, FIELD_FLAG, FIELD_OBJECT, FIELD_TEXTS, FIELD_WORDS, FIELD_LIST };

struct field {
    const char *name;
    enum field_kind kind;
    void *into;
    uint64_t most; /* of a count; default: MAX_COUNT */
};

#define FIELD_OF(kind, type, name, into, most) \
    { name, kind, (type *){into}, most }
#define TEXT(name, into) FIELD_OF(FIELD_TEXT, const char *, name, into, 0)
#define FLAG(name, into) FIELD_OF(FIELD_FLAG, bool, name, into, 0)
#define COUNT(name, into) FIELD_OF(FIELD_COUNT, uint64_t, name, into, 0)
#define COUNT_UP_TO(most, name, into) FIELD_OF(FIELD_COUNT, uint64_t, name, into, most)
#define OBJECT(name, into) FIELD_OF(FIELD_OBJECT, json_t *, name, into, 0)
#define TEXTS(name, into) FIELD_OF(FIELD_TEXTS, json_t *, name, into, 0)  /* an object of strings */
#define WORDS(name, into) FIELD_OF(FIELD_WORDS, json_t *, name, into, 0)  /* an array of them */
#define OBJECTS(name, into) FIELD_OF(FIELD_LIST, json_t *, name, into, 0) /* an array of objects */

#define FIELDS(...) ((const struct field[]){__VA_ARGS__, {0}})

/* These return false, having answered the call, if a value is of the wrong kind. The first also does so for a
 * member that it does not know and that is not empty, since to ignore a wish could be to break a rule.
 * `object` may be NULL. */
bool read_object(struct call *call, json_t *object, const struct field *fields);
bool read_query(struct call *call, const struct field *fields);

#define READ_BODY(call, ...) read_object(call, (call)->body, FIELDS(__VA_ARGS__))

/* Returns `is_given`, and answers the call if it is not. */
bool require(struct call *call, bool is_given, const char *name);
/* Returns false, having answered the call, unless `text` is NULL or a time. */
bool read_time(struct call *call, const char *name, const char *text, int64_t *ms);
/* Returns NULL, having answered the call, unless the text is a JSON object. */
json_t *parse_object(struct call *call, struct bytes text);
/* Whether the text is all digits, and no more than MAX_COUNT. */
bool parse_count(const char *text, uint64_t *count);
