#include "guest/ringer.h"

#include "protocol/base/io.h"
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

struct order {
    uint8_t number, key; /* the latter is 0 for none */
};

/* As ^C, and only if that cannot keep the signal waiting. */
static void echo(uint8_t key) {
    struct termios modes;
    if (tcgetattr(STDIN_FILENO, &modes) == 0 && modes.c_lflag & ECHO &&
        poll(&(struct pollfd){STDIN_FILENO, POLLOUT, 0}, 1, 0) > 0)
        write_all(STDIN_FILENO, (uint8_t[]){'^', key ^ 0x40}, 2);
}

static _Noreturn void ring_until_the_end(int pipe_fd) {
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    prctl(PR_SET_NAME, "kiln-ringer");
    setpgid(0, 0);
    dup2(pipe_fd, STDOUT_FILENO);
    fcntl(STDOUT_FILENO, F_SETFL, 0);
    closefrom(STDERR_FILENO);
    for (struct order order; read(STDOUT_FILENO, &order, sizeof order) == sizeof order;) {
        if (order.key) echo(order.key);
        pid_t foreground = tcgetpgrp(STDIN_FILENO);
        if (foreground > 1) killpg(foreground, order.number);
    }
    _exit(0);
}

/* As a grandchild, so that the command has no child that it does not know. */
void ringer_start(int pipe_fd) {
    pid_t pid = fork();
    if (pid == 0 && fork() == 0) ring_until_the_end(pipe_fd);
    if (pid == 0) _exit(0);
    waitpid(pid, NULL, 0);
}

void ringer_ring_for_key(int pipe_fd, int number, uint8_t key) {
    write_all(pipe_fd, &(struct order){(uint8_t)number, key}, sizeof(struct order));
}

void ringer_ring(int pipe_fd, int number) {
    ringer_ring_for_key(pipe_fd, number, 0);
}

size_t ringer_find_key(int terminal_fd, struct bytes keys, int *number) {
    struct termios modes;
    if (tcgetattr(terminal_fd, &modes) < 0 || !(modes.c_lflag & ISIG)) return keys.len;
    for (size_t at = 0; at < keys.len; at++) {
        cc_t key = keys.data[at];
        *number = key == modes.c_cc[VINTR]   ? SIGINT
                  : key == modes.c_cc[VQUIT] ? SIGQUIT
                  : key == modes.c_cc[VSUSP] ? SIGTSTP
                                             : 0;
        if (*number && key != _POSIX_VDISABLE) return at;
    }
    return keys.len;
}
