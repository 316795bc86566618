/* The host's end of the link to one guest: dials, greets, dials again whenever it is cut, and notices
 * silence. */
#pragma once

#include "host/loop/handles.h"
#include "protocol/wire.h"

struct link;

/* A callback that fails has found the guest breaking the protocol. */
struct link_events {
    bool (*may_dial)(struct link *link); /* and greet, with the secrets as they are now */
    int (*on_greeting)(struct link *link, const struct hello *hello, struct error *err);
    int (*on_message)(struct link *link, const struct message *message, struct error *err);
    void (*on_room)(struct link *link);
    /* The link has done all it can for now, and may be freed. */
    void (*on_turn_over)(struct link *link);
    /* How many silences the guest may take to boot, or to come back after a save. */
    unsigned (*boot_silences)(struct link *link);
    /* The link has given up, and is held. */
    void (*on_failure)(struct link *link, const struct error *err);
};

enum link_phase { LINK_DOWN, LINK_CONNECTING, LINK_GREETING, LINK_UP };

struct link {
    /* The owner sets these, and the wire's codec. */
    const struct link_events *events;
    uv_loop_t *loop;
    char *socket_path; /* which the link frees; a CID comes first */
    uint32_t cid;
    bool is_plain;   /* the socket takes no CONNECT line */
    bool is_foreign; /* no keeper watches the VM, and it keeps its own clock and name */
    bool compress, captures;
    const char *hostname;
    uint64_t silence_ms;
    struct buffer *spare; /* to read into; shared by all links, so that an idle one holds none */

    struct wire wire;
    size_t idle_bytes; /* of the wire's, those that can wait for company */
    struct watch *socket;
    struct alarm *alarm; /* to dial, or to go on with leftovers */
    struct alarm *pulse;
    enum link_phase phase;
    unsigned quiet_pulses, rebuffs;
    bool has_leftovers; /* messages that did not fit in their turn */
    bool was_up, has_vanished;
    bool is_current; /* the guest has been greeted since it last started or stood still */

    uint64_t session;
    uint8_t secret[SECRET_BYTES], next_secret[SECRET_BYTES];
    bool has_next_secret;
};

static inline bool link_sends_line(const struct link *link) {
    return !link->cid && !link->is_plain;
}

/* Close the link even if this fails. */
int link_open(struct link *link, struct error *err);
/* Starts dialling. The guest's time to boot runs from here. */
void link_start(struct link *link);
/* Hangs up, and neither dials nor counts silence until the next start. */
void link_hold(struct link *link);
/* Starts it for a guest that has stood still, of which there may be copies: that gets the time, entropy, its
 * names and a new secret. */
void link_renew(struct link *link);
/* Sends what the wire holds; on_room follows if the socket could not take it all at once. */
void link_flush(struct link *link);
/* The same, but if all of it can wait, it does for a moment: waking the guest costs a tenth of a small
 * command. */
void link_flush_soon(struct link *link);
/* Drops the connection and dials again. As that loses nothing, it is also the answer to a lack of memory. */
void link_cut(struct link *link);
/* Takes in what has already arrived, before a link whose VM is gone is closed. */
void link_drain(struct link *link);
void link_close(struct link *link);
