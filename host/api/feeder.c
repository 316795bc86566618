#include "host/api/feeder.h"

bool feeder_flush(struct feeder *feeder) {
    struct process *process = feeder->writer.process;
    struct buffer *pending = &feeder->pending;
    if (pending->len && !process) {
        struct error failure = {ESRCH, "the process has ended before it took all of its input", ""};
        tenant_check(feeder->call->tenant, &failure);
        call_fail(feeder->call, &failure);
        return false;
    }
    if (pending->len) buffer_consume(pending, writer_write(&feeder->writer, buffer_bytes(pending)));
    if (pending->len || !feeder->has_body_ended) return pending->len == 0;
    if (process && feeder->closes_input) process_close_input(process);
    call_confirm(feeder->call);
    return false;
}

static void on_room(struct writer *writer) {
    struct feeder *feeder = CONTAINER_OF(writer, struct feeder, writer);
    if (call_is_open(feeder->call) && feeder_flush(feeder)) call_resume_body(feeder->call);
}

struct feeder *feeder_attach(struct call *call, const struct call_events *events) {
    struct feeder *feeder = call_attach(call, events, sizeof *feeder);
    if (feeder) feeder->writer.on_room = on_room;
    return feeder;
}

bool feeder_join(struct feeder *feeder, struct process *process) {
    struct error err;
    feeder->has_joined = writer_join(&feeder->writer, process, &err) == 0;
    if (!feeder->has_joined) call_fail(feeder->call, &err);
    return feeder->has_joined;
}

void feeder_on_body_end(struct call *call) {
    struct feeder *feeder = call->state;
    feeder->has_body_ended = true;
    feeder_flush(feeder);
}

void feeder_on_close(struct call *call) {
    struct feeder *feeder = call->state;
    writer_leave(&feeder->writer);
}

void feeder_on_free(struct call *call) {
    struct feeder *feeder = call->state;
    buffer_free(&feeder->pending);
}
