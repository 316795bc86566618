/* The peer: Debian's qemu-guest-agent in a kiln sandbox, on another port of the same vsock device. Its client
 * is spared the work of base64, which a real one would have to do. */
#pragma once

#include "tests/bench/bench.h"

/* Puts the agent into a sandbox, starts it and connects. */
int peer_open(struct box *box);
/* Starts `true`, and polls without pause until it has exited. */
void peer_spawn(int fd);
void peer_download(int fd, const char *path, size_t len, size_t chunk_bytes);
void peer_upload(int fd, const char *path, size_t len, size_t chunk_bytes);
