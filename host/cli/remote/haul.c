/* The disk is used from the loop's own thread: this program has nothing else to do meanwhile. */
#include "host/cli/remote/haul.h"

#include "host/cli/await.h"
#include "host/cli/interrupt.h"
#include "host/cli/remote/ask.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/tree/pack.h"
#include "protocol/tree/unpack.h"

#define BACKLOG_BYTES MIB
#define INQUIRY_MS 10000

static int start_call(struct call *call, const struct haul *haul, struct error *err) {
    bool is_put = haul->copy.direction == COPY_PUT;
    const struct request request = {
        .method = is_put ? "PUT" : "GET",
        .path = SANDBOX "/tree",
        .values = {haul->sandbox},
        .query = {{"path", haul->copy.guest_path}, {"user", haul->user}},
        .headers = {{"Content-Type", is_put ? "application/vnd.kiln.tree" : NULL}},
        .streams_body = is_put,
        .streams_reply = !is_put,
    };
    return call_start(call, &request, err);
}

struct wait {
    const struct call *call;
    size_t most_backlog, least_received;
};

static bool is_wait_over(const void *data) {
    const struct wait *wait = data;
    const struct call *call = wait->call;
    bool has_received = call->status / 100 == 2 && call->received.len >= wait->least_received;
    return interrupt_received() || !call->fetch || call->failure.code || has_received ||
           call_backlog(call) < wait->most_backlog;
}

static int wait_for(struct wait wait, struct error *err) {
    await(is_wait_over, &wait, NO_DEADLINE);
    return interrupt_received() ? error_set(err, EINTR, "the copy was interrupted") : 0;
}

int haul_put(const struct haul *haul, struct error *err) {
    AUTO(packer_close) struct packer packer;
    AUTO(call_close) struct call call = {0};
    if (packer_open(&packer, haul->copy.host_path, err) < 0 || start_call(&call, haul, err) < 0) return -1;

    AUTO(buffer_free) struct buffer records = {0};
    uint64_t sent_bytes = 0;
    for (int more = 1; more && call.fetch;) {
        more = packer_next(&packer, &records, err);
        if (more < 0) return -1;
        call_write(&call, buffer_bytes(&records));
        sent_bytes += records.len;
        buffer_consume(&records, records.len);
        if (wait_for((struct wait){&call, BACKLOG_BYTES, SIZE_MAX}, err) < 0) return -1;
        progress_set(haul->progress, MIN(sent_bytes, haul->copy.bytes));
    }
    call_end_body(&call);
    if (wait_for((struct wait){&call, 0, SIZE_MAX}, err) < 0 || call_finish(&call, err) < 0) return -1;
    return packer_check_complete(&packer, err);
}

/* A reply that is cut short cannot say why, but the audit log does. */
static void find_cause(const struct haul *haul, struct error *err) {
    const struct request request = {"GET", "/kiln/v1/audit",
                                    .query = {{"sandbox", haul->sandbox}, {"kind", "file"}, {"limit", "1"}},
                                    .limit_ms = INQUIRY_MS};
    struct error ignored;
    json_auto_t *events = NULL;
    if (ask(&request, &events, &ignored) < 0) return;
    const json_t *event = json_array_get(events, 0);
    const char *cause = text_at(json_object_get(event, "detail"), "error");
    if (cause[0] && says(event, "text", haul->copy.guest_path)) error_format(err, EIO, "%s", cause);
}

int haul_get(const struct haul *haul, struct error *err) {
    AUTO(unpacker_close) struct unpacker unpacker;
    AUTO(call_close) struct call call = {0};
    if (unpacker_open(&unpacker, haul->copy.host_path, ACCESSPERMS & ~S_IWOTH, haul->max_bytes, err) < 0 ||
        start_call(&call, haul, err) < 0)
        return -1;

    while (call.fetch && !call.failure.code) {
        if (wait_for((struct wait){&call, 0, call.received.len + 1}, err) < 0) return -1;
        if (unpacker_feed(&unpacker, &call.received, err) < 0) return -1;
        call_make_room(&call);
        progress_set(haul->progress, unpacker.bytes);
    }
    if (call_finish(&call, err) < 0) {
        if (call.status / 100 == 2) find_cause(haul, err);
        /* The guest packs what it can read, and only then fails. */
        return unpacker.finished ? error_wrap(err, "copied only what could be read") : -1;
    }
    return unpacker.finished ? 0 : error_set(err, EPROTO, "the guest cut the copy short");
}
