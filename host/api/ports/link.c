#include "host/api/ports/link.h"

#include "host/api/fields.h"
#include "host/api/ports/name.h"
#include "host/api/ports/pass.h"
#include "host/api/router.h"
#include "host/api/verdict.h"
#include "host/http/encoding.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define DEFAULT_LIFETIME_MS (5ULL * 60 * 1000)
#define MAX_LIFETIME_MS (24ULL * 3600 * 1000)
#define MAX_PATH_BYTES 4096

/* Browsers read //x and /\x as another host, and first take out tabs and line ends. */
static bool check_path(struct call *call, const char *path) {
    bool is_good = path[0] == '/' && path[1] != '/' && path[1] != '\\' && strlen(path) <= MAX_PATH_BYTES;
    for (const char *at = path; *at; at++) is_good &= (uint8_t)*at > ' ' && (uint8_t)*at < 0x7f;
    if (!is_good)
        call_refuse(call, EINVAL,
                    "a link's path begins with one slash, is percent-encoded, and has at most %d bytes",
                    MAX_PATH_BYTES);
    return is_good;
}

static json_t *private_url(const struct call *call, uint32_t port, const char *path, int64_t expiry_ms) {
    AUTO(buffer_free) struct buffer encoded = {0};
    if (percent_encode(&encoded, path) < 0) return NULL;
    bool is_root = strcmp(path, "/") == 0;
    return json_sprintf("%s" LINK_PATH "?pass=%s%s%.*s", origin_of_port(call, port).text,
                        pass_make(call->tenant, port, PASS_IN_LINK, expiry_ms).text,
                        is_root ? "" : "&path=", is_root ? 0 : (int)encoded.len,
                        (const char *)encoded.memory);
}

static bool check_target(struct call *call, uint32_t port) {
    struct error err;
    if (call->tenant->state == TENANT_ENDED && tenant_check(call->tenant, &err) < 0)
        call_fail(call, &err);
    else if (!destination_is_in_guest((struct destination){.port = port}))
        call_refuse(call, EINVAL,
                    "by name, port %u is E2B's and not the guest's; forward it with `kiln port`", port);
    return call_is_open(call);
}

bool link_give(struct call *call, uint32_t port) {
    const char *path = "/";
    uint64_t lifetime_ms = 0;
    if (!check_target(call, port) ||
        !READ_BODY(call, TEXT("path", &path), COUNT_UP_TO(MAX_LIFETIME_MS, "lifetime_ms", &lifetime_ms)) ||
        !check_path(call, path))
        return false;

    bool is_private = call->tenant->wishes.is_private;
    int64_t expiry_ms = time_now_ms() + (int64_t)OR_DEFAULT(lifetime_ms, DEFAULT_LIFETIME_MS);
    const struct member members[] = {
        {"url", is_private ? private_url(call, port, path, expiry_ms)
                           : json_sprintf("%s%s", origin_of_port(call, port).text, path)},
        {"private", json_boolean(is_private)},
        {"expires", is_private ? value_of_time(expiry_ms) : json_null()},
    };
    call_reply(call, 200, value_of_members(members, COUNT_OF(members)));
    return true;
}

/* The redirect takes the pass out of the address bar, so that the guest's page never sees it. */
static void follow(struct call *call) {
    const char *path = OR_DEFAULT(http_query(call->exchange, "path"), "/");
    if (!check_path(call, path)) return;
    uint32_t port = destination_of(call->api, call->exchange).port;
    struct cookie cookie = pass_make_cookie(call->tenant, port, is_over_https(call->exchange));
    call_reply_bytes(call, 303,
                     HTTP_HEADERS({"Location", path}, {"Set-Cookie", cookie.text},
                                  {"Cache-Control", "no-store"}, {"Referrer-Policy", "no-referrer"}),
                     (struct bytes){0});
}

const struct route port_link_route = {NULL, LINK_PATH, follow, .access = FOR_LINK};
