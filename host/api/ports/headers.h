/* What becomes of a message's headers on their way to a guest's port or to another node, or back. */
#pragma once

#include "host/api/call.h"

#define RELAY_HEADER "Kiln-Relay"

/* Borrows from the message, and from its own texts. A zeroed one is empty. */
struct headers {
    struct http_header *list;
    size_t count;
    json_t *texts;
    bool has_failed; /* for lack of memory */
};

/* The offer to switch protocols that the guest gets; or NULL. */
const char *headers_upgrade(const struct call *call);

/* These return -1, having answered the call, when out of memory. */
int headers_for_guest(struct headers *headers, struct call *call, uint32_t port);
int headers_for_client(struct headers *headers, struct call *call, uint32_t port, int status,
                       const struct http_header *given);
/* Unless the body `is_streamed`, the node gets another or none. */
int headers_for_node(struct headers *headers, struct call *call, const char *note, bool is_streamed);
int headers_from_node(struct headers *headers, struct call *call, int status,
                      const struct http_header *given);
void headers_free(struct headers *headers);
