/* What all stints share. One ends with its result, at its deadline, with a failure of its request, or with
 * the loss of its sandbox. Whichever is first counts, and is told from the alarm, where all may be freed. */
#include "host/cli/map/rental.h"

#include "host/cli/status.h"
#include "host/disk/members.h"
#include "host/loop/handles.h"
#include "protocol/base/io.h"

static void export_error(kiln_error *cause, const struct error *err) {
    cause->code = err->code;
    memcpy(cause->message, err->message, sizeof cause->message);
    memcpy(cause->remedy, err->remedy, sizeof cause->remedy);
}

int stint_refuse(kiln_error *cause, const struct error *err) {
    export_error(cause, err);
    return -1;
}

/* The rental lasts beyond the step's callback, as its end always waits for a request. */
static void on_alarm(void *data) {
    struct stint *stint = data;
    struct rental *rental = stint->rental;
    if (!stint->is_over) {
        stint->kind->on_deadline(stint);
        return;
    }
    dealing_close(&stint->dealing);
    dealing_close(&stint->aside);
    if (stint->is_busy) return;
    alarm_close(&stint->alarm);
    rental->stint = NULL;
    stint->kind->on_done(stint, &stint->result);
    free(stint);
    rental_note_leaving(rental);
}

void *stint_open(struct berth *berth, const struct stint_kind *kind, kiln_error *cause) {
    struct rental *rental = berth->stay.sandbox;
    if (rental->loss.code) {
        export_error(cause, &rental->loss);
        cause->code = ESHUTDOWN;
        return NULL;
    }
    struct stint *stint = calloc(1, kind->size);
    if (!stint || !(stint->alarm = alarm_open(uv_default_loop(), on_alarm, stint))) {
        free(stint);
        export_error(cause, &NO_MEMORY);
        return NULL;
    }
    stint->dealing = (struct dealing){&kind->events, .patience_ms = RENTAL_PATIENCE_MS};
    stint->kind = kind;
    stint->rental = rental;
    stint->began_ms = monotonic_ms();
    return rental->stint = stint;
}

void stint_address(struct stint *stint, const char *port) {
    stint->dealing.request.headers[0] = (struct http_header){"E2b-Sandbox-Id", stint->rental->id};
    stint->dealing.request.headers[1] = (struct http_header){"E2b-Sandbox-Port", port};
}

void stint_start(struct stint *stint) {
    struct error err;
    if (dealing_start(&stint->dealing, &err) < 0) stint_fail(stint, KILN_FAILED, &err);
}

void stint_set_deadline(struct stint *stint, uint64_t after_ms) {
    if (stint->is_over) return;
    if (after_ms)
        alarm_set(stint->alarm, after_ms);
    else
        alarm_stop(stint->alarm);
}

void stint_on_pause(struct dealing *dealing) {
    stint_set_deadline(CONTAINER_OF(dealing, struct stint, dealing), 0);
}

/* ---- Its end ---- */

void stint_finish(struct stint *stint, struct kiln_result result, const struct error *err) {
    if (stint->is_over) return;
    stint->is_over = true;
    if (err) export_error(&stint->error, err);
    stint->result = result;
    stint->result.error = err ? &stint->error : NULL;
    alarm_set(stint->alarm, 0);
}

void stint_fail(struct stint *stint, enum kiln_reason reason, const struct error *err) {
    bool is_late = reason == KILN_TIMEOUT || reason == KILN_LIFETIME;
    stint_finish(stint,
                 (struct kiln_result){reason, is_late ? STATUS_TIMEOUT : STATUS_FAILED,
                                      .wall_ms = monotonic_ms() - stint->began_ms},
                 err);
}

bool stint_come_back(struct stint *stint) {
    stint->is_busy = false;
    if (stint->is_over) alarm_set(stint->alarm, 0);
    return !stint->is_over;
}

static void on_inquired(struct dealing *inquiry) {
    struct stint *stint = CONTAINER_OF(inquiry, struct stint, aside);
    json_auto_t *sandbox = dealing_reply(inquiry);
    if (says(sandbox, "state", "running"))
        stint_fail(stint, KILN_FAILED, &stint->dealing.call.failure);
    else
        rental_lose(stint->rental, KILN_VM_LOST, &stint->dealing.call.failure);
}

/* A 404 can be about a path or a secret, and a 409 about a file: only the sandbox's state tells. */
void stint_blame(struct stint *stint) {
    static const struct dealing_events events = {.on_end = on_inquired};
    struct call *call = &stint->dealing.call;
    struct error err;
    if (stint->is_over) return;
    if (!call->failure.code) error_format(&call->failure, EIO, "the server's reply ended too soon");
    if (dealing_is_broken(&stint->dealing) || call->status == 502 || call->status == 503) {
        if (call->failure.code != ECONNREFUSED) call->failure.remedy[0] = '\0';
        rental_lose(stint->rental, KILN_VM_LOST, &call->failure);
        return;
    }
    dealing_close(&stint->aside);
    stint->aside = (struct dealing){&events,
                                    {"GET", SANDBOX, {stint->rental->id}, .limit_ms = RENTAL_PATIENCE_MS},
                                    .patience_ms = RENTAL_PATIENCE_MS,
                                    .is_repeatable = true};
    if (dealing_start(&stint->aside, &err) < 0) stint_fail(stint, KILN_FAILED, &err);
}
