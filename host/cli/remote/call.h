/* One request to the server, and its reply.
 *
 * A refusal is an error in the server's words. Its code is ENOENT for 404, EBUSY for 409, EAGAIN for 429 and
 * 503, and else EINVAL. Functions that wait run the loop, so they are not for callbacks. */
#pragma once

#include "host/cli/remote/body.h"
#include "host/http/client.h"

#define SANDBOXES "/kiln/v1/sandboxes"
#define SANDBOX SANDBOXES "/{}"
#define JOB SANDBOX "/jobs/{}"
#define E2B_SANDBOX "/sandboxes/{}"

struct request {
    const char *method, *path;
    const char *values[2];         /* for each {} in the path */
    struct http_header query[10];  /* those with no value are left out */
    struct http_header headers[3]; /* likewise */
    const struct body *body;       /* may be NULL */
    bool streams_body;             /* with call_write and call_end_body */
    bool streams_reply;            /* the caller takes from `received` as it fills */
    uint64_t limit_ms;             /* for the whole call; 0 for none */
};

/* A zeroed call is a closed one. It must not move while it is open. */
struct call {
    struct fetch *fetch; /* until all has arrived, or it has failed */
    int status;          /* 0 until the reply begins */
    struct buffer received;
    struct error failure; /* a refusal too; its code is 0 if there is none */

    uint64_t retry_after_ms;
    char next_token[512];
    char unreachable[512]; /* the nodes that a list lacks */

    uint64_t deadline_ms;
    bool streams_reply, is_held;
    void (*on_change)(void *data);  /* all that was written has been sent, or it is done; may be NULL */
    void (*on_receive)(void *data); /* a good reply has grown, or grown too large; may be NULL */
    void *data;
};

int call_start(struct call *call, const struct request *request, struct error *err);
void call_close(struct call *call);
/* For a program that outlasts a restart of the server, which may come back at another address. */
void call_find_server_again(void);

/* These do nothing once the call is done. */
void call_write(struct call *call, struct bytes bytes);
void call_end_body(struct call *call);
size_t call_backlog(const struct call *call);

/* Waits for the rest of the reply. */
int call_finish(struct call *call, struct error *err);
/* The same, and parses it. `reply` may be NULL. */
int call_finish_json(struct call *call, json_t **reply, struct error *err);

/* For a streamed reply, after taking from `received`. */
void call_make_room(struct call *call);
/* Whether call_take_line would return without waiting. */
bool call_has_line(const struct call *call);
/* Waits for the next line of JSON. Returns 1, or 0 after the last. */
int call_take_line(struct call *call, json_t **line, struct error *err);
