#include "host/api/cluster/siting.h"

#include "host/api/cluster/canvass.h"
#include "host/api/cluster/copying.h"
#include "host/api/cluster/tickets.h"
#include "host/api/state.h"
#include "host/cluster/placement.h"
#include "host/disk/members.h"
#include "host/service/builds/catalogue.h"
#include "host/service/keepsakes.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <sys/random.h>

#define MAX_TRIES 3
#define USUAL_MEMORY_BYTES (512 * MIB)

/* ---- What is asked for ---- */

const char *siting_template(const json_t *sandbox) {
    const char *own = text_at(sandbox, "template"), *theirs = text_at(sandbox, "templateID");
    return own[0] ? own : theirs[0] ? theirs : "base";
}

bool siting_volume(const json_t *sandbox, size_t index, const char *owner, struct thing *volume) {
    const json_t *mounts = json_object_get(sandbox, "volumes") ?: json_object_get(sandbox, "volumeMounts");
    const char *name = text_at(json_array_get(mounts, index), "name");
    *volume = thing_of(VOLUME, owner, name);
    *strchrnul(volume->key, ':') = '\0'; /* as in "data:ro" */
    return name[0];
}

bool siting_needs_host(const json_t *sandbox) {
    return text_at(sandbox, "devices")[0] || text_at(sandbox, "bridge")[0];
}

static uint64_t size_at(const json_t *sandbox, const char *name) {
    return (uint64_t)MIN(MAX(number_at(sandbox, name), 0), 1LL << 42);
}

struct need siting_need(const json_t *sandbox, const char *image) {
    uint64_t cpus = size_at(sandbox, "cpus") ?: size_at(sandbox, "cpuCount") ?: 1;
    uint64_t memory_bytes = size_at(sandbox, "memory_bytes") ?: size_at(sandbox, "memoryMB") * MIB ?: USUAL_MEMORY_BYTES;
    struct need need = {.room = room_for(1, cpus, memory_bytes, size_at(sandbox, "disk_bytes")),
                        .image = image};
    if (getrandom(&need.seed, sizeof need.seed, 0) < 0) need.seed = uv_hrtime();
    return need;
}

static const char *pin_of(const struct call *call) {
    return text_or_null(call->routing.note, "pin");
}

static void pin(struct call *call, const char *peer) {
    json_object_set_new(call->routing.note, "pin", value_of_escaped(peer));
}

/* ---- Going there ---- */

void siting_forget(struct call *call) {
    if (call->routing.site[0]) roster_count_placed(call->api->node, call->routing.site, -1);
    call->routing.site[0] = '\0';
}

static void count_site(struct call *call, const char *peer) {
    snprintf(call->routing.site, sizeof call->routing.site, "%s", peer);
    roster_count_placed(call->api->node, call->routing.site, 1);
}

static void serve_here(struct call *call) {
    count_site(call, call->api->node->name);
    call->routing.serve(call);
}

static void on_forwarded(void *data, const struct peer_answer *answer) {
    struct call *call = data;
    call->routing.inquiry = NULL;
    call_watch(call, NULL);
    if (!answer->status && call->routing.ticket[0])
        ticket_call_off(call->api->node, answer->peer, call->routing.ticket);
    call->routing.ticket[0] = '\0';
    siting_forget(call);
    if ((!answer->status || answer->status == 503) && call_is_open(call) &&
        ++call->routing.tries < MAX_TRIES) {
        if (answer->status) roster_suspect(call->api->node, answer->peer, true);
        siting_start(call);
    } else {
        call_reply_as(call, answer);
    }
    call_release(call);
}

/* One with a receipt may come back for its sandbox. */
static void on_client_gone(struct call *call) {
    if (call->receipt || !call->routing.inquiry) return;
    inquiry_cancel(&call->routing.inquiry);
    call_release(call);
}

/* Takes `more` for its note. */
static void forward(struct call *call, const char *peer, json_t *more) {
    static const struct call_events events = {.on_close = on_client_gone};
    AUTO(onward_head_free) struct onward_head head = {0};
    struct error err;
    if (onward_head_make(&head, call, more) < 0) return;
    const struct question question = {peer,       "POST", (const char *)head.target.memory, head.headers.list,
                                      call->body, 0};
    if (!(call->routing.inquiry = inquiry_start(call->api->node, &question, on_forwarded, call, &err)))
        return call_fail(call, &err);
    call_watch(call_hold(call), &events);
}

/* With a ticket, by which what that node makes is called off if its answer is lost. */
static void commission(struct call *call, const char *peer, bool is_final, json_t *files) {
    char *ticket = call->routing.ticket;
    struct error err;
    if (random_text(ticket, sizeof call->routing.ticket, &err) < 0) return call_fail(call, &err);
    forward(call, peer,
            json_pack("{ss sb so*}", "ticket", ticket, "final", is_final, "image",
                      files ? json_pack("{ss sO}", "node", call->api->node->name, "files", files) : NULL));
}

/* `files` describes the image that it is to copy, and may be NULL. */
static void make_on(struct call *call, const char *peer, json_t *files) {
    const struct node *node = call->api->node;
    if (!peer || node_is(node, peer)) return serve_here(call);
    count_site(call, peer);
    commission(call, peer, true, files);
}

/* ---- Its template ---- */

static const char *image_of(const struct call *call) {
    return kiln_image_name(siting_template(call->body));
}

static const json_t *build_of(const struct call *call) {
    return template_resolve(call->service->yard, call->caller.owner, siting_template(call->body),
                            &(struct error){0});
}

/* An owner's template may have the name of an image, which is then of no use. */
static void on_described(void *data, json_t *files, const struct error *failure) {
    struct call *call = data;
    struct node *node = call->api->node;
    if (failure) call_fail(call, failure);
    if (call_is_open(call)) {
        const struct copy_name copy = copy_name_of(files);
        struct need need = siting_need(call->body, build_of(call) ? NULL : image_of(call));
        need.copy = copy.text;
        need.source = node->name;
        const char *site = pin_of(call) ?: roster_choose(node, &need);
        make_on(call, site, site && roster_has_image(node, site, need.image ?: "") ? NULL : files);
    }
    call_release(call);
}

static void lend(struct call *call, const char *shelf, const char *name) {
    struct node *node = call->api->node;
    if (pin_of(call) && node_is(node, pin_of(call))) return serve_here(call);
    stock_describe(&node->stock, &node->hashing, shelf, name, on_described, call_hold(call));
}

static void refuse_apart(struct call *call, const char *what, const char *holder) {
    call_refuse(call, EBUSY, "%s is on the node %s, and this sandbox must be on %s; make them on one node",
                what, holder, pin_of(call));
}

static void on_template(struct call *call, const char *holder) {
    const struct node *node = call->api->node;
    bool is_snapshot = keepsake_find(call->service, call->caller.owner, siting_template(call->body));
    if (holder && !node_is(node, holder))
        commission(call, holder, false, NULL);
    else if (is_snapshot && pin_of(call) && !node_is(node, pin_of(call)))
        refuse_apart(call, "the snapshot", node->name);
    else if (!is_snapshot && build_of(call))
        lend(call, call->service->yard->images, text_or_null(build_of(call), "id"));
    else
        make_on(call, holder ?: pin_of(call), NULL);
}

static void find_template(struct call *call) {
    struct node *node = call->api->node;
    const struct thing thing = thing_of(TEMPLATE, call->caller.owner, siting_template(call->body));
    const char *image = image_of(call), *source = roster_find_image(node, image);
    if (!source || holdings_look_up(node, &thing) || holdings_have(node, &thing, &(int64_t){0}))
        return locate(call, thing, on_template);
    const struct need need = siting_need(call->body, image);
    const char *site = pin_of(call) ?: roster_choose(node, &need);
    if (!site || roster_has_image(node, site, image))
        make_on(call, site, NULL);
    else if (node_is(node, source))
        lend(call, kiln_broker_images(call->service->broker), image);
    else
        commission(call, source, false, NULL);
}

/* ---- Its volumes ---- */

static void find_volume(struct call *call);

static void refuse_absent(struct call *call) {
    struct thing volume;
    siting_volume(call->body, call->routing.volume, call->caller.owner, &volume);
    call_refuse(call, ENOENT, "there is no volume \"%s\"; check the name, or create it first",
                thing_name_if(&volume, VOLUME));
}

static void on_volume(struct call *call, const char *holder) {
    if (!holder) return call->routing.volume ? refuse_absent(call) : serve_here(call);
    if (pin_of(call) && strcmp(holder, pin_of(call)) != 0) return refuse_apart(call, "a volume", holder);
    pin(call, holder);
    call->routing.volume++;
    find_volume(call);
}

static void find_volume(struct call *call) {
    struct thing volume;
    if (call->routing.volume < KILN_MAX_MOUNTS &&
        siting_volume(call->body, call->routing.volume, call->caller.owner, &volume))
        locate(call, volume, on_volume);
    else
        find_template(call);
}

/* ---- Its beginning, and its end ---- */

static void on_copied(void *data, const struct error *failure) {
    struct call *call = data;
    if (failure) call_fail(call, failure);
    if (call_is_open(call)) serve_here(call);
    call_release(call);
}

static void arrive(struct call *call) {
    const json_t *image = json_object_get(call->routing.note, "image");
    json_t *files = json_object_get(image, "files");
    if (!image) return serve_here(call);
    snprintf(call->routing.image, sizeof call->routing.image, "%s", copy_name_of(files).text);
    copy_fetch(call->api->node, text_at(image, "node"), files, on_copied, call_hold(call));
}

static void refuse(struct call *call) {
    call_fail(call, call->service->refusal ?: &STOPPING_ERROR);
}

void siting_start(struct call *call) {
    struct node *node = call->api->node;
    const char *key = http_header(call->exchange, "Idempotency-Key"),
               *wanted = http_header(call->exchange, NODE_HEADER);
    int64_t hops = number_at(call->routing.note, "hops");
    struct error err;
    if (note_says(call, "final") || hops >= MAX_HOPS) return arrive(call);
    if (node->refusal.code) return receipt_consult(call, refuse);
    if (hops == 0 && (wanted || siting_needs_host(call->body))) pin(call, wanted ?: node->name);
    if (pin_of(call) && roster_check(node, pin_of(call), &err) < 0) return call_fail(call, &err);
    const struct need need = {placement_seed(call->caller.owner, OR_DEFAULT(key, "")), .is_steady = true,
                              .takes_any = call->routing.tries == 0};
    const char *notary = hops == 0 && key && key[0] && !call->receipt ? roster_choose(node, &need) : NULL;
    if (notary && !node_is(node, notary))
        forward(call, notary, NULL);
    else
        receipt_consult(call, find_volume);
}
