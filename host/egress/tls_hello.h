/* Finds the server's name in the first message of a TLS client, with no I/O. */
#pragma once

#include "protocol/base/buffer.h"

#define TLS_HANDSHAKE 22

/* Joins the records at the start of `in`, from offset *at on, into `message`. Returns 1 once that is the
 * whole hello, 0 if more bytes are needed, or -1 if they are none. */
int tls_hello_gather(struct bytes in, size_t *at, struct buffer *message);
/* Leaves `name` empty if the hello has none. Returns -1 if it is malformed, or has two. */
int tls_hello_name(struct bytes message, struct bytes *name);
