/* One connection, from the guest to a server that has been dialled for it.
 *
 * Its first bytes say whether it is TLS, plain HTTP or something else. It ends when both sides have, after a
 * refusal, or when the broker lets go of the guest's side. Each direction holds at most a piece that waits to
 * be read and one that waits to be written, so a slow reader stops its writer. */
#pragma once

#include "host/notary/rewriter.h"
#include "host/notary/sessions.h"
#include "host/notary/side.h"
#include "protocol/base/list.h"

struct tunnel {
    struct list in_all, due;
    struct sessions *sessions;
    struct place place;
    struct side guest, server;
    struct buffer unread; /* from the guest */
    struct rewriter rewriter;
    uint64_t deadline_ms; /* for the server's handshake; 0 for none */
    bool is_recognised;
    bool is_abandoned; /* by the broker */
};

enum tunnel_state { TUNNEL_WAITING, TUNNEL_BUSY, TUNNEL_ENDED };

/* Takes the descriptors, even on failure, which is NULL. */
struct tunnel *tunnel_new(struct sessions *sessions, const struct terms *terms,
                          const struct handover *handover, int guest_fd, int server_fd);
/* Moves a bounded amount. Once it is waiting, only an edge on a descriptor or its deadline can change that.
 */
enum tunnel_state tunnel_advance(struct tunnel *tunnel, uint64_t now_ms);
void tunnel_free(struct tunnel *tunnel);
