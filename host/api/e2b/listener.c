#include "host/api/e2b/listener.h"

#include "host/api/errand.h"
#include "host/store/values.h"
#include <ctype.h>
#include <string.h>

#define WORDS_BYTES 1100

struct listener {
    struct call *call;
    struct reader reader;
    bool has_started, is_terminal;
};

static struct listener *listener_of(const struct reader *reader) {
    return CONTAINER_OF(reader, struct listener, reader);
}

static void on_start(struct reader *reader, const struct process *process) {
    struct listener *listener = listener_of(reader);
    listener->has_started = true;
    listener->is_terminal = process->is_terminal;
    call_send(listener->call, json_pack("{s{s{si}}}", "event", "start", "pid", kiln_job_pid(process->job)));
    call_keep_alive(listener->call, "{\"event\":{\"keepalive\":{}}}");
}

static void on_output(struct reader *reader, enum kiln_output from, uint64_t offset, struct bytes bytes) {
    (void)offset;
    const struct listener *listener = listener_of(reader);
    const char *before = listener->is_terminal ? "{\"event\":{\"data\":{\"pty\":\""
                         : from == KILN_STDOUT ? "{\"event\":{\"data\":{\"stdout\":\""
                                               : "{\"event\":{\"data\":{\"stderr\":\"";
    if (listener->has_started) call_send_bytes(listener->call, before, bytes, "\"}}}");
}

static void on_warning(struct reader *reader, const char *message) {
    char line[WORDS_BYTES + 16];
    snprintf(line, sizeof line, "kiln: %s%s", message, listener_of(reader)->is_terminal ? "\r\n" : "\n");
    on_output(reader, KILN_STDERR, 0, bytes_of_text(line));
}

static void on_cut(struct reader *reader, const struct error *cause) {
    call_fail(listener_of(reader)->call, cause);
}

/* In the words of E2B's own server, which some clients compare. */
static void word_status(const struct kiln_result *result, char status[static WORDS_BYTES]) {
    if (result->reason == KILN_EXITED) {
        snprintf(status, WORDS_BYTES, "exit status %d", result->exit_code);
        return;
    }
    snprintf(status, WORDS_BYTES, "signal: %s", strsignal(OR_DEFAULT(result->signal, SIGKILL)));
    for (char *letter = status; *letter; letter++) *letter = (char)tolower((unsigned char)*letter);
}

static void send_end(struct listener *listener, const struct kiln_result *result) {
    bool has_exited = result->reason == KILN_EXITED;
    bool is_plain =
        has_exited || result->reason == KILN_SIGNALED || result->reason == KILN_CANCELLED || !result->error;
    char status[WORDS_BYTES], why[WORDS_BYTES];
    word_status(result, status);
    if (!is_plain) {
        const kiln_error *error = result->error;
        snprintf(why, sizeof why, "%s%s%s", ERROR_WORDS(error));
        on_warning(&listener->reader, why);
    } else if (result->oom_kills) {
        on_warning(
            &listener->reader,
            "a process of this command ran out of memory, and was killed; use less, or a larger sandbox");
    }
    call_send(listener->call, json_pack("{s{s{si sb so so*}}}", "event", "end", "exitCode",
                                        has_exited ? result->exit_code : -1, "exited", has_exited, "status",
                                        value_of_text(status), "error",
                                        result->exit_code ? value_of_text(is_plain ? status : why) : NULL));
    call_end(listener->call);
}

static void on_end(struct reader *reader, const struct process *process, const struct kiln_result *result) {
    struct listener *listener = listener_of(reader);
    if (listener->has_started && result->reason != KILN_TIMEOUT) {
        send_end(listener, result);
        return;
    }
    struct error failure = failure_of_job(process->tenant, result);
    if (result->reason == KILN_TIMEOUT)
        failure.code = ETIMEDOUT;
    else if (failure.code == ENOENT || failure.code == EACCES || result->reason == KILN_EXITED)
        failure.code = EINVAL;
    call_fail(listener->call, &failure);
}

static size_t backlog(const struct reader *reader) {
    return call_unsent_bytes(listener_of(reader)->call);
}

static void on_drain(struct call *call) {
    struct listener *listener = call->state;
    reader_go_on(&listener->reader);
}

static void on_close(struct call *call) {
    struct listener *listener = call->state;
    reader_leave(&listener->reader);
}

struct reader *listener_attach(struct call *call) {
    static const struct call_events call_events = {.on_drain = on_drain, .on_close = on_close};
    static const struct reader_events reader_events = {on_start, on_output, on_warning, on_end,
                                                       on_cut,   backlog,   on_warning};
    struct listener *listener = call_attach(call, &call_events, sizeof *listener);
    if (!listener) return NULL;
    listener->reader.events = &reader_events;
    return &listener->reader;
}
