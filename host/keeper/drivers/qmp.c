#include "host/keeper/drivers/qmp.h"

#include "host/disk/members.h"
#include "host/keeper/vigil.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <poll.h>

#define MAX_LINE_BYTES (16 * KIB)
#define LAST_WORDS_MS 2000

/* Returns 1, or 0 if no whole line is there. */
static int take_line(struct qmp *qmp, struct error *err) {
    struct bytes have = buffer_bytes(&qmp->in);
    const uint8_t *end = have.len ? memchr(have.data, '\n', have.len) : NULL;
    if (!end)
        return have.len < MAX_LINE_BYTES ? 0 : error_set(err, EPROTO, "the VMM sent a line without end");
    size_t len = (size_t)(end + 1 - have.data);
    json_auto_t *message = json_loadb((const char *)have.data, len, 0, NULL);
    buffer_consume(&qmp->in, len);
    if (!message) return error_set(err, EPROTO, "the VMM sent a line that is not JSON");

    const char *event = text_or_null(message, "event");
    if (event)
        qmp->on_event(qmp, event, json_object_get(message, "data"));
    else if (json_object_get(message, "QMP"))
        qmp->on_event(qmp, "QMP", json_object_get(message, "QMP"));
    else if (!qmp->answer)
        qmp->answer = json_incref(message);
    return 1;
}

/* A VMM that hangs up is about to exit, and how it does so says more. */
static int read_more(struct qmp *qmp, struct error *err) {
    if (buffer_read(&qmp->in, qmp->fd, 4 * KIB) > 0) return 0;
    vigil_await(-1, 0, monotonic_ms() + LAST_WORDS_MS, err);
    return error_set(err, ECONNRESET, "the VMM closed its monitor");
}

int qmp_receive(struct qmp *qmp, uint64_t until_ms, struct error *err) {
    int got;
    while ((got = take_line(qmp, err)) == 0)
        if (vigil_await(qmp->fd, POLLIN, until_ms, err) < 0 || read_more(qmp, err) < 0) return -1;
    return MIN(got, 0);
}

int qmp_catch_up(struct qmp *qmp, struct error *err) {
    int got = read_more(qmp, err);
    while (got >= 0 && (got = take_line(qmp, err)) > 0) continue;
    return got;
}

/* Commands are short and go one at a time, so a socket that cannot take one has a VMM that is stuck. */
int qmp_call(struct qmp *qmp, const char *command, const char *arguments, int passed_fd, uint64_t until_ms,
             struct error *err) {
    char line[512];
    snprintf(line, sizeof line, "{\"execute\": \"%s\", \"arguments\": {%s}}\n", command, arguments);
    json_decref(TAKE(qmp->answer));
    if (send_with_fd(qmp->fd, line, strlen(line), passed_fd) < 0 && errno != EPIPE)
        return error_errno(err, "tell the VMM to %s", command);
    while (!qmp->answer)
        if (qmp_receive(qmp, until_ms, err) < 0) return -1;

    const json_t *refusal = json_object_get(qmp->answer, "error");
    if (!refusal) return 0;
    return error_set(err, ENOTSUP, "the VMM refused %s: %.300s", command, text_at(refusal, "desc"));
}
