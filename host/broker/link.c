#include "host/broker/link.h"

#include "host/broker/dial.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <inttypes.h>
#include <sys/random.h>
#include <sys/socket.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define REDIAL_MS 10
#define COMPANY_MS 5
#define MAX_ANSWER_BYTES 32 /* "OK <n>\n" */
#define TURN_BYTES (2 * WIRE_READ_BYTES)
#define MAX_SPARE_BYTES (3 * WIRE_READ_BYTES) /* enough for bulk data; a huge frame's buffer is not kept */
#define MAX_DRAIN_READS 64
#define MAX_REBUFFS 200 /* for a VM that is only just starting, or whose last driver has only just left */

/* Silence is counted in pulses, not in time, so that a host which was itself stopped blames no guest. */
#define PULSES_OF_SILENCE 6

static void hang_up(struct link *link) {
    link->phase = LINK_DOWN;
    link->has_leftovers = false;
    link->idle_bytes = 0;
    watch_close(&link->socket);
    wire_reset(&link->wire);
}

void link_cut(struct link *link) {
    hang_up(link);
    alarm_set(link->alarm, REDIAL_MS);
}

void link_hold(struct link *link) {
    hang_up(link);
    link->is_current = false;
    if (link->alarm) alarm_stop(link->alarm);
    if (link->pulse) alarm_stop(link->pulse);
}

static void fail(struct link *link, const struct error *err) {
    link_hold(link);
    link->events->on_failure(link, err);
}

void link_flush(struct link *link) {
    /* A send that fails is left for the read to notice, which first takes what the guest had still sent. */
    link->idle_bytes = 0;
    if (!link->socket) return;
    if (buffer_send(&link->wire.out, link->socket->fd) < 0) shutdown(link->socket->fd, SHUT_RDWR);
    watch_for_writing(link->socket, link->wire.out.len > 0);
}

void link_flush_soon(struct link *link) {
    if (link->wire.out.len == 0 || link->wire.out.len > link->idle_bytes || !wire_has_room(&link->wire))
        link_flush(link);
    else if (!link->has_leftovers)
        alarm_set(link->alarm, COMPANY_MS);
}

static int send_greeting(struct link *link, struct error *err) {
    uint8_t entropy[32];
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (getrandom(entropy, sizeof entropy, 0) < 0) return error_errno(err, "draw random bytes");

    struct hello hello = {
        .version = PROTOCOL_VERSION,
        .oldest = PROTOCOL_OLDEST_VERSION,
        .secret = {link->secret, sizeof link->secret},
        .next_secret = {link->next_secret, link->has_next_secret ? sizeof link->next_secret : 0},
        .session = link->session,
        .compress = link->compress,
        .capture = link->captures,
    };
    char machine_id[33];
    if (!link->is_current && !link->is_foreign) {
        /* From the name, so that it too lasts through a pause. */
        XXH128_hash_t digest = XXH3_128bits(link->hostname, strlen(link->hostname));
        snprintf(machine_id, sizeof machine_id, "%016" PRIx64 "%016" PRIx64, digest.high64, digest.low64);
        hello.machine_id = machine_id;
        hello.entropy = (struct bytes){entropy, sizeof entropy};
        hello.time_ns = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
        hello.hostname = link->hostname;
    }
    link->phase = LINK_GREETING;
    return wire_send(&link->wire, &(struct message){MSG_HELLO, .hello = hello}, err);
}

static int take_answer(struct link *link, struct error *err) {
    struct bytes have = buffer_bytes(&link->wire.in);
    const uint8_t *newline = have.data ? memchr(have.data, '\n', MIN(have.len, MAX_ANSWER_BYTES)) : NULL;
    if (!newline && have.len < MAX_ANSWER_BYTES) return 0;
    if (!newline || have.len < 3 || memcmp(have.data, "OK ", 3) != 0)
        return error_set(err, EPROTO, "the answer to CONNECT is not OK");
    buffer_consume(&link->wire.in, (size_t)(newline + 1 - have.data));
    return send_greeting(link, err);
}

static int take_refusal(struct link *link, const struct refuse *refusal, struct error *err) {
    if (refusal->error != EBUSY) {
        error_format(err, EACCES, "the guest refused the secret");
        return error_remedy(err, "give the one that its image was baked with, or that its first driver used");
    }
    if (link->is_foreign && ++link->rebuffs < MAX_REBUFFS) {
        link_cut(link);
        return 0;
    }
    error_format(err, EBUSY, "another program is driving this VM");
    return error_remedy(err, "wait until that has finished");
}

static int take_message(struct link *link, const struct message *message, struct error *err) {
    link->quiet_pulses = 0;
    if (message->type == MSG_REFUSE && link->phase == LINK_GREETING)
        return take_refusal(link, &message->refuse, err);
    if ((message->type == MSG_HELLO) != (link->phase == LINK_GREETING))
        return error_set(err, EPROTO, "a greeting must come first, and only once");
    if (link->phase == LINK_UP) return link->events->on_message(link, message, err);

    if (hello_check_version(&message->hello, err) < 0) return -1;
    link->phase = LINK_UP;
    link->was_up = link->is_current = true;
    if (link->has_next_secret) memcpy(link->secret, link->next_secret, sizeof link->secret);
    link->has_next_secret = false;
    link->rebuffs = 0;
    link->wire.compress = link->compress;
    return link->events->on_greeting(link, &message->hello, err);
}

/* Counts data at its unpacked size, since a few compressed bytes can stand for much work. */
static int take_input(struct link *link, struct error *err) {
    if (link->phase == LINK_CONNECTING && take_answer(link, err) < 0) return -1;
    link->has_leftovers = false;
    for (size_t work_bytes = 0; link->phase >= LINK_GREETING;) {
        struct message message;
        int got = wire_receive(&link->wire, &message, err);
        if (got <= 0) return got;
        if (message.type == MSG_DATA) work_bytes += message.flow.bytes.len;
        if (take_message(link, &message, err) < 0) return -1;
        if (work_bytes < TURN_BYTES) continue;
        link->has_leftovers = true;
        alarm_set(link->alarm, 1);
        break;
    }
    return 0;
}

static void on_bad_input(struct link *link, struct error *err) {
    if (err->code == ENOMEM) {
        link_cut(link);
        return;
    }
    if (err->code != EACCES && err->code != EBUSY) error_format_context(err, "the guest broke the protocol");
    fail(link, err);
}

static void hand_over(struct buffer *from, struct buffer *to) {
    buffer_free(to);
    *to = *from;
    *from = (struct buffer){0};
}

/* At most one read a turn, which is what keeps a flooding guest from starving the others. */
static bool receive(struct link *link) {
    if (!link->wire.in.memory) hand_over(link->spare, &link->wire.in);
    ssize_t len = link->has_leftovers ? 1 : buffer_read(&link->wire.in, link->socket->fd, WIRE_READ_BYTES);
    struct error err;
    if (len == 0 || (len < 0 && errno != EAGAIN))
        link_cut(link);
    else if (len > 0 && take_input(link, &err) < 0)
        on_bad_input(link, &err);
    if (link->wire.in.len == 0 && link->wire.in.capacity > MAX_SPARE_BYTES) buffer_free(&link->wire.in);
    if (link->wire.in.memory && link->wire.in.len == 0) hand_over(&link->wire.in, link->spare);
    return len > 0 && link->socket;
}

/* Where there is no CONNECT line, the connect completes in the background instead. */
static void finish_connecting(struct link *link) {
    int fault = 0;
    socklen_t len = sizeof fault;
    struct error err;
    if (getsockopt(link->socket->fd, SOL_SOCKET, SO_ERROR, &fault, &len) < 0 || fault ||
        send_greeting(link, &err) < 0)
        link_cut(link);
    link_flush(link);
}

static void on_socket_ready(void *data) {
    struct link *link = data;
    if (!link_sends_line(link) && link->phase == LINK_CONNECTING) {
        finish_connecting(link);
        return;
    }
    bool was_backed_up = link->wire.out.len > 0;
    receive(link);
    link_flush(link);
    if (was_backed_up && link->phase == LINK_UP && wire_has_room(&link->wire)) link->events->on_room(link);
    link->events->on_turn_over(link);
}

void link_drain(struct link *link) {
    for (int reads = 0; reads < MAX_DRAIN_READS && link->socket && receive(link); reads++) continue;
}

/* Where there is a keeper, it says when the VM has gone, and why. */
static void on_dial_failed(struct link *link) {
    bool is_passing = errno == EAGAIN || errno == ENOMEM || errno == EMFILE || errno == ENFILE;
    if (!link->is_foreign || is_passing || (!link->was_up && ++link->rebuffs < MAX_REBUFFS)) {
        link_cut(link);
        return;
    }
    struct error err;
    if (link->cid)
        error_format_errno(&err, "connect to CID %u", link->cid);
    else
        error_format_errno(&err, "connect to %s", link->socket_path);
    if (link->was_up)
        error_format_context(&err, "the VM or its vsock device has gone");
    else
        error_format_remedy(&err, "check that the VM is running, with a vsock device at that address");
    link->has_vanished = true;
    fail(link, &err);
}

static void dial(struct link *link) {
    int fd = link->cid ? dial_cid(link->cid) : dial_socket(link->socket_path);
    link->socket = fd < 0 ? NULL : watch_open(link->loop, fd, on_socket_ready, link);
    if (!link->socket) {
        on_dial_failed(link);
        return;
    }
    char request[32];
    int len = snprintf(request, sizeof request, "CONNECT %d\n", PROTOCOL_PORT);
    link->phase = LINK_CONNECTING;
    if (!link_sends_line(link))
        watch_for_writing(link->socket, true);
    else if (buffer_append(&link->wire.out, request, (size_t)len) == 0)
        link_flush(link);
    else
        link_cut(link);
}

static void on_alarm(void *data) {
    struct link *link = data;
    if (link->idle_bytes && !link->has_leftovers)
        link_flush(link); /* no company came */
    else if (link->socket)
        on_socket_ready(link);
    else if (link->events->may_dial(link))
        dial(link);
    else
        link_cut(link);
}

static void report_silence(struct link *link) {
    struct error err;
    error_format(&err, ETIMEDOUT, "the guest did not %s within %g s", link->was_up ? "answer" : "boot",
                 (double)link->silence_ms * (link->quiet_pulses - 1) / PULSES_OF_SILENCE / 1000);
    if (!link->was_up)
        error_format_remedy(&err, "see its console; an image of your own needs `kiln image bake`, and a busy "
                                  "machine fewer sandboxes at once");
    fail(link, &err);
}

static void on_pulse(void *data) {
    struct link *link = data;
    struct error ignored;
    if (++link->quiet_pulses >
        PULSES_OF_SILENCE * (link->is_current ? 1 : link->events->boot_silences(link))) {
        report_silence(link);
        return;
    }
    alarm_set(link->pulse, MAX(link->silence_ms / PULSES_OF_SILENCE, 1));
    if (link->wire.out.len == 0) buffer_free(&link->wire.out);
    /* Not behind a backlog: a guest that talks and never reads would make that grow without end. */
    if (link->phase == LINK_UP && wire_has_room(&link->wire) &&
        wire_send(&link->wire, &(struct message){.type = MSG_PING}, &ignored) == 0)
        link_flush(link);
}

int link_open(struct link *link, struct error *err) {
    link->alarm = alarm_open(link->loop, on_alarm, link);
    link->pulse = alarm_open(link->loop, on_pulse, link);
    if (!link->alarm || !link->pulse) return error_no_memory(err);
    if (getrandom(link->secret, sizeof link->secret, 0) < 0 ||
        getrandom(&link->session, sizeof link->session, 0) < 0)
        return error_errno(err, "draw random bytes");
    return 0;
}

void link_start(struct link *link) {
    link->quiet_pulses = link->rebuffs = 0;
    on_pulse(link);
    alarm_set(link->alarm, 0);
}

/* A next secret that is still to be confirmed stays, as the guest may have taken it. */
void link_renew(struct link *link) {
    link_hold(link);
    if (!link->has_next_secret)
        link->has_next_secret = getrandom(link->next_secret, SECRET_BYTES, 0) == SECRET_BYTES;
    link_start(link);
}

void link_close(struct link *link) {
    hang_up(link);
    alarm_close(&link->alarm);
    alarm_close(&link->pulse);
    free(TAKE(link->socket_path));
}
