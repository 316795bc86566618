/* A visit: a chore that has come over HTTP, and is done in a tenant. It holds its call until it is done. */
#pragma once

#include "host/api/call.h"
#include "host/api/mcp/chore.h"
#include "host/api/mcp/sessions.h"
#include "host/service/process.h"

/* What a request's URL and headers say of its sandbox. */
struct address {
    enum {
        BY_SESSION, /* which gets a new sandbox whenever it has none */
        BY_URL,     /* one that is there already */
        BY_HANDLE,  /* the tool's argument names it, or it is a new one */
    } kind;
    char name[SESSION_NAME_BYTES + 1];   /* of the session, or by URL, of the sandbox */
    char client[SESSION_NAME_BYTES + 1]; /* the Mcp-Session-Id, within which requests' ids are unique */
    char template[TEMPLATE_NAME_BYTES + 1];
    uint64_t idle_ms;
};

struct visit {
    struct call *call;
    struct chore chore;
    struct address address;
    struct list in_mcp;

    struct order order;
    bool is_creating;          /* a sandbox that its session still wants */
    struct list line, in_line; /* of the visits that wait for that, itself first */
    bool has_lost_sandbox;     /* its session has had one before */
    bool is_first;             /* in a sandbox whose id nobody has been told */

    struct reader reader;
    struct kiln_job_options command; /* its callbacks */
};

/* Takes the rpc, which calls a tool, and answers the call. */
void visit_start(struct call *call, struct rpc *rpc, const struct address *address,
                 const struct offer *offer);
/* Cancels that client's request with this id, or with NULL, all of them. */
void visits_cancel(struct call *call, const char *client, const json_t *id);

/* ---- lodging.c ---- */

/* Finds or makes its tenant, gives that enough time, and starts the chore; or else fails it. */
void visit_lodge(struct visit *visit);
/* Fails the answer with why its tenant cannot serve it. */
void visit_word_refusal(struct visit *visit, const struct error *cause);
/* For a session that has ended: a sandbox that is on its way is not wanted. */
void session_abandon_creation(struct api *api, const char *owner, const char *session);
