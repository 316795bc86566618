#include "host/api/own/follower.h"

#include "host/api/own/record.h"
#include "host/api/receipts.h"
#include "host/disk/members.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <string.h>

struct follower {
    struct call *call;
    struct reader reader;
    uint64_t job, replay_bytes;
    bool follows, has_started, is_held;
    uint64_t next_offsets[KILN_STDERR + 1];
    bool wants_gap[KILN_STDERR + 1]; /* not before the first bytes of a replay that was limited */
    size_t replayed_backlog;         /* which does not count against it as a reader */
    json_t *last_event;              /* which waits for the replay */
};

static struct follower *follower_of(const struct reader *reader) {
    return CONTAINER_OF(reader, struct follower, reader);
}

/* ---- Events ---- */

/* Takes the record. */
static void send_start(struct follower *follower, json_t *record) {
    struct call *call = follower->call;
    follower->has_started = true;
    receipt_settle(call, 201, record);
    if (call->dialect == PLAIN) {
        call_reply(call, 201, record);
        return;
    }
    call_send(call, json_pack("{ss so}", "type", "start", "job", record));
    call_keep_alive(call, "{\"type\":\"keepalive\"}");
}

static void send_output(struct follower *follower, enum kiln_output from, uint64_t offset,
                        struct bytes bytes) {
    uint64_t *next = &follower->next_offsets[from];
    if (offset + bytes.len <= *next) return;
    size_t seen = *next > offset ? *next - offset : 0;
    if (offset > *next && follower->wants_gap[from])
        call_send(follower->call,
                  json_pack("{ss so}", "type", "dropped", "bytes", value_of_count(offset - *next)));
    follower->wants_gap[from] = true;
    *next = offset + bytes.len;
    call_send_bytes(follower->call,
                    from == KILN_STDOUT ? "{\"type\":\"stdout\",\"data\":\""
                                        : "{\"type\":\"stderr\",\"data\":\"",
                    (struct bytes){bytes.data + seen, bytes.len - seen}, "\"}");
}

/* Takes the event. */
static void send_last(struct follower *follower, json_t *event) {
    if (follower->reader.holds_output) {
        follower->last_event = event;
        return;
    }
    call_send(follower->call, event);
    call_end(follower->call);
}

static json_t *end_event(json_t *result) {
    return json_pack("{ss so}", "type", "end", "result", result);
}

/* ---- As a reader ---- */

/* A call with an Idempotency-Key waits for this much even if its client leaves. */
static void stop_waiting_for_start(struct follower *follower) {
    struct call *call = follower->call;
    if (!call->exchange) reader_leave(&follower->reader);
    if (!follower->is_held) return;
    follower->is_held = false;
    call_release(call);
}

static void on_start(struct reader *reader, const struct process *process) {
    struct follower *follower = follower_of(reader);
    if (!follower->has_started) send_start(follower, record_of_process(process, NULL));
    stop_waiting_for_start(follower);
}

static void on_output(struct reader *reader, enum kiln_output from, uint64_t offset, struct bytes bytes) {
    if (!reader->holds_output) send_output(follower_of(reader), from, offset, bytes);
}

static void on_warning(struct reader *reader, const char *message) {
    call_send(follower_of(reader)->call, json_pack("{ss ss}", "type", "soft_timeout", "message", message));
}

static void on_refusal(struct reader *reader, const char *message) {
    call_send(follower_of(reader)->call,
              json_pack("{ss so}", "type", "refusal", "message", value_of_text(message)));
}

static void on_end(struct reader *reader, const struct process *process, const struct kiln_result *result) {
    struct follower *follower = follower_of(reader);
    if (!follower->has_started) send_start(follower, record_of_process(process, result));
    send_last(follower, end_event(value_of_result(result)));
    stop_waiting_for_start(follower);
}

static void on_cut(struct reader *reader, const struct error *cause) {
    call_fail(follower_of(reader)->call, cause);
    stop_waiting_for_start(follower_of(reader));
}

static size_t backlog(const struct reader *reader) {
    const struct follower *follower = follower_of(reader);
    size_t bytes = call_unsent_bytes(follower->call);
    return bytes - MIN(bytes, follower->replayed_backlog);
}

static void on_drain(struct call *call) {
    struct follower *follower = call->state;
    follower->replayed_backlog = 0;
    reader_go_on(&follower->reader);
}

static void on_close(struct call *call) {
    struct follower *follower = call->state;
    if (!follower->is_held) reader_leave(&follower->reader);
}

static void on_free(struct call *call) {
    struct follower *follower = call->state;
    json_decref(follower->last_event);
}

static struct follower *attach(struct call *call, uint64_t replay_bytes, bool follows) {
    static const struct call_events call_events = {
        .on_drain = on_drain, .on_close = on_close, .on_free = on_free};
    static const struct reader_events reader_events = {on_start, on_output, on_warning, on_end,
                                                       on_cut,   backlog,   on_refusal};
    struct follower *follower = call_attach(call, &call_events, sizeof *follower);
    if (!follower) return NULL;
    *follower =
        (struct follower){call, {.events = &reader_events}, .replay_bytes = replay_bytes, .follows = follows};
    follower->wants_gap[KILN_STDOUT] = follower->wants_gap[KILN_STDERR] = replay_bytes == UINT64_MAX;
    return follower;
}

void follower_start(struct call *call, const struct process_order *order, bool follows) {
    struct follower *follower = attach(call, UINT64_MAX, follows);
    struct error err;
    if (!follower) {
        leases_end(order->leases);
        return;
    }
    call->dialect = follows ? LINES : PLAIN;
    if (process_start(call->tenant, order, &follower->reader, &err) < 0)
        call_fail(call, &err);
    else if (call->receipt)
        follower->is_held = call_hold(call);
}

/* ---- Replays ---- */

static void on_read(void *data, const struct piece_of_output *pieces, size_t count,
                    const struct error *failure) {
    struct follower *follower = data;
    struct call *call = follower->call;
    struct error err;
    if (failure) call_fail(call, failure);
    for (size_t i = 0; !failure && i < count; i++)
        send_output(follower, pieces[i].from, pieces[i].offset, pieces[i].bytes);
    follower->reader.holds_output = false;
    follower->replayed_backlog = call_unsent_bytes(call);
    if (follower->last_event)
        send_last(follower, TAKE(follower->last_event));
    else if (follower->follows && follower->reader.process)
        reader_go_on(&follower->reader);
    else if (follower->follows && call->tenant && tenant_check(call->tenant, &err) < 0)
        call_fail(call, &err);
    else
        call_end(call);
    call_release(call);
}

static void read_transcript(struct follower *follower) {
    struct call *call = call_hold(follower->call);
    transcript_read(call->service->clerk, call->segments[0], follower->job, follower->replay_bytes, on_read,
                    follower);
}

static void replay_process(struct follower *follower, struct process *process) {
    struct error err;
    follower->reader.holds_output = true;
    send_start(follower, record_of_process(process, NULL));
    if (follower->follows && process_add_reader(process, &follower->reader, &err) < 0) {
        call_fail(follower->call, &err);
        return;
    }
    transcript_flush(process->transcript);
    read_transcript(follower);
}

static void replay_record(struct call *call, json_t *records) {
    struct follower *follower = call->state;
    struct process *process = record_process(call, follower->job);
    json_t *record = json_array_get(records, 0), *result = json_object_get(record, "result");
    if (process) {
        replay_process(follower, process);
        return;
    }
    if (json_is_object(result))
        follower->last_event = end_event(json_incref(result));
    else if (says(record, "state", "finished"))
        follower->last_event =
            json_pack("{ss ss}", "type", "error", "message", "the job's sandbox ended before it did");
    send_start(follower, json_incref(record));
    read_transcript(follower);
}

static void replay(struct call *call) {
    struct follower *follower = call->state;
    struct process *process = record_process(call, follower->job);
    if (process)
        replay_process(follower, process);
    else
        records_find(call, follower->job, replay_record);
}

void follower_replay(struct call *call, uint64_t job, uint64_t replay_bytes, bool follows) {
    struct follower *follower = attach(call, replay_bytes, follows);
    const struct tenant *tenant = call->tenant;
    if (!follower) return;
    follower->job = job;
    call->dialect = LINES;
    if (follows && tenant && tenant->state == TENANT_PAUSED && tenant->wishes.auto_resume)
        call_wake(call, replay);
    else
        replay(call);
}
