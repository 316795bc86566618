/* Passes calls on to other nodes. A call's note goes with it, in a header that only nodes can set:
 *
 *   hops       how many nodes have passed it on
 *   revision   of the keys and secrets that the first of them had
 *   peer, tls  how its client came
 *   final      it is to be served where it arrives
 *   seeks      only say whether its token or signature is good here
 *   gathers    the reply is to be merged with other nodes'
 *   pin        the node that its sandbox must be made on
 *   ticket     see tickets.h
 *   image      {node, files}: make its sandbox from a copy of this
 *   shares     its schedule is the cluster's, and not one node's */
#pragma once

#include "host/api/cluster/line.h"
#include "host/api/ports/headers.h"

#define MAX_HOPS 3

static inline bool note_says(const struct call *call, const char *flag) {
    return json_is_true(json_object_get(call->routing.note, flag));
}

/* Reads that header, on the server for nodes. */
int relay_receive(struct call *call, struct error *err);
/* Streams it to that node, and the reply back. */
void relay_to(struct call *call, const char *peer, bool is_final);

/* An open call's head, for an inquiry. A zeroed one is empty. */
struct onward_head {
    struct headers headers;
    struct buffer target;
    char *note;
};

/* Takes `more`, an object that is added to the note, and may be NULL. Returns -1, having answered the call,
 * when out of memory. */
int onward_head_make(struct onward_head *head, struct call *call, json_t *more);
void onward_head_free(struct onward_head *head);
