#include "host/cli/remote/guest_path.h"

#include "host/cli/remote/ask.h"
#include "host/disk/members.h"
#include "host/http/encoding.h"
#include "protocol/base/cleanup.h"
#include "protocol/tree/unpack.h"

#define ENVD_PORT "49983"
#define MEASURE_MS 30000

/* envd's routes take the user as a login with no password. */
static int format_login(struct buffer *header, const char *user) {
    AUTO(buffer_free) struct buffer login = {0};
    bool failed = buffer_append(&login, user, strcspn(user, ":")) || buffer_append(&login, ":", 1) ||
                  buffer_append(header, "Basic ", strlen("Basic ")) ||
                  base64_encode(header, buffer_bytes(&login)) || buffer_append(header, "", 1);
    return failed ? -1 : 0;
}

static int ask_envd(struct guest_path place, struct request request, json_t **reply, struct error *err) {
    AUTO(buffer_free) struct buffer login = {0};
    if (place.user && format_login(&login, place.user) < 0) return error_no_memory(err);
    request.headers[0] = (struct http_header){"E2b-Sandbox-Id", place.sandbox};
    request.headers[1] = (struct http_header){"E2b-Sandbox-Port", ENVD_PORT};
    request.headers[2] = (struct http_header){"Authorization", (const char *)buffer_bytes(&login).data};
    return ask(&request, reply, err);
}

/* Protobuf's JSON may give a 64-bit number as a string. */
static uint64_t size_of(const json_t *entry) {
    return OR_DEFAULT(count_at(entry, "size"), strtoull(text_at(entry, "size"), NULL, 10));
}

int guest_path_examine(struct guest_path place, struct guest_file *file, struct error *err) {
    AUTO(body_free) struct body body = {0};
    body_text(&body, "path", place.path);
    json_auto_t *reply = NULL;
    if (ask_envd(place, (struct request){"POST", "/filesystem.Filesystem/Stat", .body = &body}, &reply, err) <
        0)
        return -1;
    const json_t *entry = json_object_get(reply, "entry");
    *file = (struct guest_file){says(entry, "type", "FILE_TYPE_DIRECTORY"), size_of(entry)};
    return 0;
}

int guest_path_measure(struct guest_path place, uint64_t *bytes) {
    AUTO(body_free) struct body body = {0};
    body_text(&body, "path", place.path);
    body_count(&body, "depth", TREE_MAX_DEPTH);
    const struct request request = {"POST", "/filesystem.Filesystem/ListDir", .body = &body,
                                    .limit_ms = MEASURE_MS};
    struct error ignored;
    json_auto_t *reply = NULL;
    if (ask_envd(place, request, &reply, &ignored) < 0) return -1;

    *bytes = 0;
    const json_t *entries = json_object_get(reply, "entries");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        if (says(entry, "type", "FILE_TYPE_FILE")) *bytes += size_of(entry);
    }
    return 0;
}
