#include "host/broker/link.h"

#include "host/keeper/control.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>

#define REDIAL_MS 10
#define MAX_ANSWER_BYTES 32 /* "OK <n>\n" */
#define MAX_DRAIN_READS 16

/* Silence is counted in pulses, not in time, so that a host which was itself stopped blames no guest. */
#define PULSES_OF_SILENCE 6

static void hang_up(struct link *link) {
    link->phase = LINK_DOWN;
    watch_close(&link->socket);
    wire_reset(&link->wire);
}

static void cut(struct link *link) {
    hang_up(link);
    alarm_set(link->redial, REDIAL_MS);
}

static void fail(struct link *link, const struct error *err) {
    link_close(link);
    link->events->on_failure(link, err);
}

void link_flush(struct link *link) {
    /* A send that fails is left for the read to notice, which first takes what the guest had still sent. */
    if (!link->socket) return;
    if (buffer_send(&link->wire.out, link->socket->fd) < 0) shutdown(link->socket->fd, SHUT_RDWR);
    watch_for_writing(link->socket, link->wire.out.len > 0);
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
        .compress = link->compress,
    };
    if (!link->was_up) {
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

static int take_message(struct link *link, const struct message *message, struct error *err) {
    link->quiet_pulses = 0;
    if ((message->type == MSG_HELLO) != (link->phase == LINK_GREETING))
        return error_set(err, EPROTO, "a greeting must come first, and only once");
    if (link->phase == LINK_UP) return link->events->on_message(link, message, err);

    if (hello_check_version(&message->hello, err) < 0) return -1;
    link->phase = LINK_UP;
    link->was_up = true;
    link->wire.compress = link->compress;
    return link->events->on_greeting(link, &message->hello, err);
}

static int take_input(struct link *link, struct error *err) {
    if (link->phase == LINK_CONNECTING && take_answer(link, err) < 0) return -1;
    struct message message;
    int got = 0;
    while (link->phase >= LINK_GREETING && (got = wire_receive(&link->wire, &message, err)) > 0)
        if (take_message(link, &message, err) < 0) return -1;
    return MIN(got, 0);
}

/* One read a turn, which is what keeps a flooding guest from starving the others. */
static bool receive(struct link *link) {
    ssize_t len = buffer_read(&link->wire.in, link->socket->fd, WIRE_READ_BYTES);
    struct error err;
    if (len < 0 && errno == ENOMEM) {
        fail(link, &NO_MEMORY);
    } else if (len == 0 || (len < 0 && errno != EAGAIN)) {
        cut(link);
    } else if (len > 0 && take_input(link, &err) < 0) {
        if (err.code != ENOMEM) error_format_context(&err, "the guest broke the protocol");
        fail(link, &err);
    }
    return len > 0 && link->socket;
}

static void on_socket_ready(void *data) {
    struct link *link = data;
    bool was_backed_up = link->wire.out.len > 0;
    receive(link);
    link_flush(link);
    if (was_backed_up && link->phase == LINK_UP && wire_has_room(&link->wire)) link->events->on_room(link);
}

void link_drain(struct link *link) {
    for (int reads = 0; reads < MAX_DRAIN_READS && link->socket && receive(link); reads++) continue;
}

/* By way of the folder's descriptor, as a socket's path may be only 107 bytes long. */
static int connect_socket(const char *folder) {
    AUTO_CLOSE int folder_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" LINK_SOCKET, folder_fd);
    return fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -1 : take_fd(&fd);
}

static void dial(void *data) {
    struct link *link = data;
    char request[32];
    int len = snprintf(request, sizeof request, "CONNECT %d\n", PROTOCOL_PORT);
    int fd = connect_socket(link->folder);
    link->socket = fd < 0 ? NULL : watch_open(link->loop, fd, on_socket_ready, link);
    link->phase = LINK_CONNECTING;
    if (link->socket && buffer_append(&link->wire.out, request, (size_t)len) == 0)
        link_flush(link);
    else
        cut(link);
}

static void report_silence(struct link *link) {
    struct error err;
    error_format(&err, ETIMEDOUT, "the guest did not %s within %g s", link->was_up ? "answer" : "boot",
                 (double)link->silence_ms / 1000);
    if (!link->was_up)
        error_format_remedy(&err, "see its console; on a busy machine, start fewer sandboxes at once");
    fail(link, &err);
}

static void on_pulse(void *data) {
    struct link *link = data;
    struct error ignored;
    if (++link->quiet_pulses > PULSES_OF_SILENCE) {
        report_silence(link);
        return;
    }
    alarm_set(link->pulse, MAX(link->silence_ms / PULSES_OF_SILENCE, 1));
    /* Not behind a backlog: a guest that talks and never reads would make that grow without end. */
    if (link->phase == LINK_UP && wire_has_room(&link->wire) &&
        wire_send(&link->wire, &(struct message){.type = MSG_PING}, &ignored) == 0)
        link_flush(link);
}

int link_open(struct link *link, struct error *err) {
    link->redial = alarm_open(link->loop, dial, link);
    link->pulse = alarm_open(link->loop, on_pulse, link);
    if (!link->redial || !link->pulse) return error_no_memory(err);
    return getrandom(link->secret, sizeof link->secret, 0) < 0 ? error_errno(err, "draw random bytes") : 0;
}

void link_start(struct link *link) {
    on_pulse(link);
    dial(link);
}

void link_close(struct link *link) {
    hang_up(link);
    alarm_close(&link->redial);
    alarm_close(&link->pulse);
}
