/* The floor: a server in the guest that does the least that a row needs, and its client. */
#pragma once

#include <stdint.h>

#define FLOOR_PORT 1790
#define FLOOR_MAX_CHUNK_BYTES (1024 * 1024)
/* What all contenders run, read and write in the guest. */
#define TRUE_PATH "/bin/true"
#define GUEST_FOLDER "/tmp/bench"

enum floor_task { FLOOR_SPAWN, FLOOR_SEND, FLOOR_RECEIVE, FLOOR_FETCH };

/* Each is answered with one byte, after any stream. */
struct floor_request {
    uint32_t task, len, chunk_bytes;
    char path[52]; /* of a file that the stream comes from or goes to; empty for none.
 A fetch reads from the TCP server whose port and address are in that file. */
};

struct box;

/* Puts the server into a sandbox, and starts it. */
void floor_install(struct box *box);
void floor_spawn(int fd);
void floor_stream(int fd, const struct floor_request *request, uint8_t *bytes);
