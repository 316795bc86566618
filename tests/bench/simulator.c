/* Plays any number of guests, one for each connection to the listening socket that is its stdin. They speak
 * the real protocol. `echo` prints a page and exits, and any other command runs until it is killed. */
#include "protocol/base/io.h"
#include "protocol/wire.h"
#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

struct guest {
    int fd;
    bool is_connected;
    struct wire wire;
};

static struct codec codec;
static struct error err;

static int say(struct guest *guest, struct message message) {
    return wire_send(&guest->wire, &message, &err);
}

static int start(struct guest *guest, uint64_t id, const struct start *command) {
    static const uint8_t page[4096];
    if (say(guest, (struct message){MSG_STARTED, id, .started = {.pid = 2}}) < 0) return -1;
    if (!command->argv[0] || strcmp(command->argv[0], "echo") != 0) return 0;
    struct flow output = {.lane = LANE_STDOUT, .bytes = {page, sizeof page}};
    if (say(guest, (struct message){MSG_DATA, id, .flow = output}) < 0) return -1;
    return say(guest, (struct message){.type = MSG_EXIT, .stream = id});
}

static int answer(struct guest *guest, const struct message *message) {
    static const struct hello hello = {.version = PROTOCOL_VERSION, .oldest = PROTOCOL_OLDEST_VERSION};
    switch (message->type) {
    case MSG_HELLO: return say(guest, (struct message){MSG_HELLO, .hello = hello});
    case MSG_PING: return say(guest, (struct message){.type = MSG_PONG});
    case MSG_START: return start(guest, message->stream, &message->start);
    case MSG_USAGE: return say(guest, (struct message){.type = MSG_USAGE, .stream = message->stream});
    case MSG_KILL: return say(guest, (struct message){.type = MSG_KILLED, .stream = message->stream});
    default: return 0;
    }
}

static int serve(struct guest *guest) {
    struct wire *wire = &guest->wire;
    if (buffer_read(&wire->in, guest->fd, 4 * KIB) <= 0) return -1;
    if (!guest->is_connected) {
        guest->is_connected = wire->in.memory[wire->in.len - 1] == '\n';
        if (!guest->is_connected) return 0;
        buffer_consume(&wire->in, wire->in.len);
        return write_all(guest->fd, "OK 1\n", strlen("OK 1\n"));
    }
    struct message message;
    int got;
    while ((got = wire_receive(wire, &message, &err)) > 0)
        if (answer(guest, &message) < 0) return -1;
    struct bytes out = buffer_bytes(&wire->out);
    buffer_consume(&wire->out, out.len);
    return got < 0 ? -1 : write_all(guest->fd, out.data, out.len);
}

static void admit(int epoll_fd) {
    struct guest *guest = malloc(sizeof *guest);
    if (!guest) abort();
    *guest = (struct guest){.fd = accept(STDIN_FILENO, NULL, NULL), .wire.codec = &codec};
    if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, guest->fd, &(struct epoll_event){EPOLLIN, {.ptr = guest}}) < 0)
        abort();
}

static void dismiss(struct guest *guest) {
    close(guest->fd);
    wire_reset(&guest->wire);
    free(guest);
}

int main(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGPIPE, SIG_IGN);
    int epoll_fd = epoll_create1(0);
    if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, STDIN_FILENO, &(struct epoll_event){.events = EPOLLIN}) < 0)
        return 1;
    for (;;) {
        struct epoll_event events[256];
        int count = epoll_wait(epoll_fd, events, COUNT_OF(events), -1);
        for (int i = 0; i < count; i++) {
            struct guest *guest = events[i].data.ptr;
            if (!guest)
                admit(epoll_fd);
            else if (serve(guest) < 0)
                dismiss(guest);
        }
    }
}
