/* A line: one request to another node, which is cut if that node's lease runs out. */
#pragma once

#include "host/api/cluster/node.h"
#include "host/http/client.h"

/* A zeroed one is closed. It must not move while it is open. */
struct line {
    char peer[NODE_NAME_BYTES + 1];

    struct node *node;
    struct list in_node;
    struct fetch **fetch;
    void (*on_done)(void *data, const struct error *failure);
    void *data;
};

/* As fetch_start, with a `url` that is only the path and the query. */
int line_open(struct line *line, struct node *node, const char *peer, struct fetch_options options,
              struct fetch **fetch, struct error *err);
/* From on_done. Returns `failure` in words for a client, in `why`; or NULL. */
const struct error *line_end(struct line *line, const struct error *failure, struct error *why);
/* No callback follows. */
void line_cancel(struct line *line);

/* Cuts those to nodes that are gone. */
void lines_review(struct node *node);

/* ---- Inquiries: lines with JSON both ways ---- */

struct inquiry;

struct question {
    const char *peer, *method, *target;
    const struct http_header *headers; /* may be NULL */
    const json_t *body;                /* likewise */
    uint64_t patience_ms;              /* 0 leaves it to the lease */
};

struct peer_answer {
    const char *peer;
    int status;   /* 0 if there is none */
    json_t *body; /* NULL unless it is JSON */
    size_t bytes;
    const char *retry_after, *should_retry; /* those headers, or NULL */
    const struct error *failure;            /* unless the status is from 200 to 299 */
};

/* Its answer is lent, and the inquiry has been freed. */
typedef void answered(void *data, const struct peer_answer *answer);

/* Calls back later, unless it returns NULL. */
struct inquiry *inquiry_start(struct node *node, const struct question *question, answered *then, void *data,
                              struct error *err);
/* Takes the owner's pointer, and does nothing if that is NULL. */
void inquiry_cancel(struct inquiry **owned);
/* Answers a call as the other node did. */
void call_reply_as(struct call *call, const struct peer_answer *answer);
