/* Reads and answers a host client's first line. */
#include "host/vsock/handshake.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum { LINE_BYTES = 32 };

static int parse(const char *line, uint32_t *port) {
    static const char verb[] = "CONNECT ";
    const char *digits = line + strlen(verb);
    if (strncmp(line, verb, strlen(verb)) != 0 || !isdigit((unsigned char)*digits)) return -1;

    char *end;
    unsigned long long number = strtoull(digits, &end, 10);
    if (*end != '\n' || number > UINT32_MAX) return -1;
    *port = (uint32_t)number;
    return 0;
}

int vsock_handshake_read(int fd, uint32_t *guest_port) {
    char line[LINE_BYTES + 1] = "";
    ssize_t got = recv(fd, line, LINE_BYTES, MSG_PEEK);
    if (got <= 0) return got < 0 && errno == EAGAIN ? 0 : -1;

    const char *newline = memchr(line, '\n', (size_t)got);
    if (!newline) return got < LINE_BYTES ? 0 : -1;
    ssize_t len = newline + 1 - line;
    return recv(fd, line, (size_t)len, 0) == len && parse(line, guest_port) == 0 ? 1 : -1;
}

int vsock_handshake_confirm(int fd, uint32_t host_port) {
    char line[LINE_BYTES];
    int len = snprintf(line, sizeof line, "OK %u\n", host_port);
    /* These are the first bytes on the socket, so they fit. */
    return write(fd, line, (size_t)len) == len ? 0 : -1;
}
