#include "host/store/refusals.h"

#include "host/disk/members.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/macros.h"
#include <string.h>

#define TARGET_BYTES 320

bool is_refusal(const struct kiln_connection *connection) {
    return connection->error && connection->passage != KILN_DISCONNECTED;
}

static json_t *make_entry(const struct kiln_connection *connection) {
    static const char *const unwanted[] = {"id", "address", "sent_bytes", "received_bytes", "wall_ms"};
    json_t *entry = value_of_connection(connection);
    for (size_t i = 0; i < COUNT_OF(unwanted); i++) json_object_del(entry, unwanted[i]);
    return entry;
}

const json_t *refusals_note(struct refusals *refusals, const struct kiln_connection *connection) {
    if (!is_refusal(connection) || (!refusals->entries && !(refusals->entries = json_object()))) return NULL;
    char target[TARGET_BYTES];
    int len = snprintf(target, sizeof target, "%d ", connection->error->code);
    connection_target(target + len, sizeof target - (size_t)len, connection);
    json_int_t earlier =
        json_integer_value(json_object_get(json_object_get(refusals->entries, target), "count"));
    if (!earlier && json_object_size(refusals->entries) == REFUSALS_KEPT)
        json_object_del(refusals->entries, json_object_iter_key(json_object_iter(refusals->entries)));

    json_t *entry = make_entry(connection);
    json_object_set_new(entry, "count", json_integer(earlier + 1));
    json_object_set_new(entry, "mark", value_of_count(++refusals->mark));
    return json_object_set_new(refusals->entries, target, entry) < 0 || earlier ? NULL : entry;
}

json_t *refusals_since(const struct refusals *refusals, uint64_t mark) {
    json_t *since = json_array(), *entry;
    const char *target;
    json_object_foreach(refusals->entries, target, entry) {
        if ((uint64_t)number_at(entry, "mark") <= mark) continue;
        json_t *copy = json_copy(entry);
        json_object_del(copy, "mark");
        json_array_append_new(since, copy);
    }
    return since;
}

void refusals_free(struct refusals *refusals) {
    json_decref(TAKE(refusals->entries));
}

void refusal_word(char out[static REFUSAL_WORDS_BYTES], const json_t *entry) {
    const char *rule = text_or_null(entry, "rule");
    int len = snprintf(out, REFUSAL_WORDS_BYTES, "%.800s", text_at(entry, "error"));
    if (!rule) return;
    const char *quote = strpbrk(rule, "*[") ? "'" : "";
    snprintf(out + len, REFUSAL_WORDS_BYTES - (size_t)len, "; to allow it, add --allow %s%.320s%s", quote,
             rule, quote);
}
