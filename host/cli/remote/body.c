#include "host/cli/remote/body.h"

#include "host/store/values.h"
#include <string.h>

static void check(struct body *body, int result) {
    if (result < 0 && !body->failure.code) body->failure = NO_MEMORY;
}

/* A command must not run with other bytes than it was given, so nothing is replaced. */
static json_t *exact_text(struct body *body, const char *text) {
    json_t *value = json_string(text);
    if (value || body->failure.code) return value;
    error_format(&body->failure, EILSEQ, "'%s' is not UTF-8, which is all that the server takes", text);
    error_format_remedy(&body->failure, "pass such bytes on stdin, or in a file");
    return NULL;
}

void body_value(struct body *body, const char *name, json_t *value) {
    if (!body->object) body->object = json_object();
    check(body, json_object_set_new(body->object, name, value));
}

void body_text(struct body *body, const char *name, const char *text) {
    if (text) body_value(body, name, exact_text(body, text));
}

void body_count(struct body *body, const char *name, uint64_t count) {
    if (count) body_value(body, name, value_of_count(count));
}

void body_flag(struct body *body, const char *name, bool flag) {
    if (flag) body_value(body, name, json_true());
}

void body_texts(struct body *body, const char *name, const char *const *texts) {
    json_t *array = json_array();
    for (; *texts; texts++) check(body, json_array_append_new(array, exact_text(body, *texts)));
    body_value(body, name, array);
}

void body_pairs(struct body *body, const char *name, const char *const *pairs) {
    if (!pairs) return;
    json_t *object = json_object();
    for (; *pairs; pairs++) {
        json_auto_t *whole = exact_text(body, *pairs);
        size_t len = strcspn(*pairs, "=");
        check(body, whole ? json_object_setn_new(object, *pairs, len, json_string(*pairs + len + 1)) : -1);
    }
    body_value(body, name, object);
}

char *body_format(const struct body *body, struct error *err) {
    *err = body->failure.code ? body->failure : NO_MEMORY;
    if (body->failure.code) return NULL;
    return body->object ? json_dumps(body->object, JSON_COMPACT) : strdup("{}");
}

void body_free(struct body *body) {
    json_decref(body->object);
}
