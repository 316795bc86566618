/* E2B's route that says where the files of a COPY are to go, and the signed one that takes them. */
#include "host/api/cluster/node.h"
#include "host/api/e2b/template_call.h"
#include "host/api/fields.h"
#include "host/api/router.h"
#include "host/api/state.h"
#include "host/service/builds/upload.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>
#include <string.h>

#define UPLOAD_PATH "/templates/uploads/"
#define PERMIT_S 3600 /* for the upload to begin */

/* ---- The link ---- */

struct inquiry {
    struct call *call;
    json_t *url;
};

static void on_looked_up(void *data, bool is_present) {
    const struct inquiry *inquiry = data;
    call_reply(inquiry->call, 201, json_pack("{sb so}", "present", is_present, "url", inquiry->url));
    call_release(inquiry->call);
}

/* The operator's, which a proxy in front may need; or else that by which this client came. */
static json_t *origin_of(const struct call *call) {
    const char *url = call->service->terms->builds.url, *host = http_header(call->exchange, "Host");
    if (url) return json_stringn(url, strlen(url) - (url[strlen(url) - 1] == '/'));
    return host ? json_sprintf("http%s://%s", http_is_encrypted(call->exchange) ? "s" : "", host) : NULL;
}

static void give_link(struct call *call) {
    struct yard *yard = call->service->yard;
    struct permit permit = {call->caller.owner, call->segments[1], (uint64_t)time_now_ms() / 1000 + PERMIT_S};
    char signature[SIGNATURE_BYTES + 1];
    json_auto_t *origin = origin_of(call);
    struct error err;
    if (!call_template(call) || !require(call, origin, "a Host header")) return;
    if (permit_sign(yard, permit, signature, &err) < 0) {
        call_fail(call, &err);
        return;
    }
    struct inquiry *inquiry = call_attach(call, NULL, sizeof *inquiry);
    if (!inquiry) return;
    const struct node *node = call->api->node;
    inquiry->url = json_sprintf("%s" UPLOAD_PATH "%s?owner=%s&expires=%" PRIu64 "&signature=%s%s%s",
                                json_string_value(origin), permit.hash, permit.owner, permit.expiry_s,
                                signature, node ? "&node=" : "", node ? node->name : "");
    call_hold(call);
    upload_look_up(yard, permit.owner, permit.hash, on_looked_up, inquiry);
}

/* ---- The archive ---- */

struct arrival {
    struct call *call;
    struct upload *upload;
};

static struct upload *upload_of(const struct call *call) {
    return ((struct arrival *)call->state)->upload;
}

static size_t on_body(struct call *call, struct bytes bytes) {
    return upload_add(upload_of(call), bytes);
}

static void on_body_end(struct call *call) {
    upload_end(upload_of(call));
}

static void on_close(struct call *call) {
    if (upload_of(call)) upload_cancel(upload_of(call));
}

static void on_room(void *data) {
    call_resume_body(((struct arrival *)data)->call);
}

static void on_uploaded(void *data, const struct error *failure) {
    struct arrival *delivery = data;
    delivery->upload = NULL;
    if (failure)
        call_fail(delivery->call, failure);
    else
        call_reply(delivery->call, 200, json_object());
    call_release(delivery->call);
}

static void receive(struct call *call) {
    static const struct call_events reading = {on_body, on_body_end, .on_close = on_close};
    static const struct upload_events events = {on_room, on_uploaded};
    struct yard *yard = call->service->yard;
    struct permit permit = {"", call->segments[0], 0};
    const char *signature = "", *length = OR_DEFAULT(http_header(call->exchange, "Content-Length"), "0");
    struct arrival *delivery = call_attach(call, NULL, sizeof *delivery);
    struct error err;
    if (!delivery ||
        !read_query(call, FIELDS(TEXT("owner", &permit.owner), COUNT("expires", &permit.expiry_s),
                                 TEXT("signature", &signature))))
        return;
    if (permit_check(yard, permit, signature, &err) < 0 ||
        !(delivery->upload = upload_open(yard, permit, strtoull(length, NULL, 10), &events, delivery, &err)))
        call_fail(call, &err);
    else
        call_watch(call_hold(call), &reading);
}

const struct route e2b_upload_routes[] = {
    {"GET", "/templates/*/files/*", give_link, .access = FOR_KEYS, .locus = AT_TEMPLATE},
    {"PUT", UPLOAD_PATH "*", receive, .access = FOR_ALL, .locus = AT_NODE_IN_QUERY},
    {0},
};
