#include "tests/bench/bare_crowd.h"

#include "protocol/wire.h"
#include "tests/bench/bench.h"
#include "tests/bench/port.h"
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

void bare_crowd_open(struct bare_crowd *crowd, const char *socket_path, size_t count) {
    struct error err;
    struct message start = {MSG_START, 1, .start = {.argv = ARGV("echo")}};
    *crowd = (struct bare_crowd){
        .epoll_fd = epoll_create1(EPOLL_CLOEXEC), .fds = calloc(count, sizeof(int)), .count = count};
    if (!crowd->fds || frame_write(&crowd->request, &message_vocabulary, &start, &err) < 0)
        die("prepare a crowd");
    for (size_t i = 0; i < count; i++) {
        int fd = crowd->fds[i] = port_open(socket_path, PROTOCOL_PORT);
        if (epoll_ctl(crowd->epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}}) < 0)
            die("watch a guest: %m");
    }
}

/* The simulator writes an answer in one piece, which is a page and a few frames. */
void bare_crowd_echo(const struct bare_crowd *crowd) {
    struct bytes request = buffer_bytes(&crowd->request);
    for (size_t i = 0; i < crowd->count; i++) port_write(crowd->fds[i], request.data, request.len);
    for (size_t answers = 0; answers < crowd->count;) {
        struct epoll_event events[1024];
        uint8_t answer[8 * KIB];
        int ready = epoll_wait(crowd->epoll_fd, events, COUNT_OF(events), -1);
        for (int i = 0; i < ready; i++, answers++)
            if (read(events[i].data.fd, answer, sizeof answer) < (ssize_t)(4 * KIB)) die("a short answer");
    }
}

void bare_crowd_close(struct bare_crowd *crowd) {
    for (size_t i = 0; i < crowd->count; i++) close(crowd->fds[i]);
    close(crowd->epoll_fd);
    free(crowd->fds);
    buffer_free(&crowd->request);
}
