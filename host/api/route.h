/* A route: what the router does for a request, before it hands the call over. */
#pragma once

#include <jansson.h>

struct call;

enum access {
    FOR_ALL,
    FOR_KEYS,
    FOR_OPERATOR,  /* a key, and the token that follows from the cluster's own */
    FOR_NODES,     /* on the port that only they can reach */
    FOR_VOLUME,    /* the token of the volume that the path names */
    FOR_OWNER,     /* of the sandbox that the path names first */
    FOR_TOKEN,     /* of the sandbox that the headers name, or for its owner */
    FOR_SIGNATURE, /* or as FOR_TOKEN */
    FOR_TRAFFIC,   /* for that sandbox's traffic token, or as FOR_TOKEN */
    FOR_VISITORS,  /* of a port: all, or if it is private, those with the traffic token or a cookie */
    FOR_LINK,      /* to that port */
};

/* How messages and errors are put. The last two are those of the Connect protocol. */
enum dialect { PLAIN, LINES, UNARY, FRAMES };

enum route_flags {
    TAKES_JSON = 1 << 0,       /* which is read into the call's `body`; none counts as {} */
    NEEDS_VM = 1 << 1,         /* the sandbox is running, and has been woken if it resumes by itself */
    OUTLIVES_SANDBOX = 1 << 2, /* the call has no tenant if the caller has no such sandbox */
};

/* Which node of a cluster serves it, unless its access says that. */
enum locus {
    ANYWHERE,
    AT_VOLUME, /* the node that has what the path, or else the body, names */
    AT_TEMPLATE,
    AT_SCHEDULE,
    AT_SESSION,
    AT_NODE_IN_PATH,
    AT_NODE_IN_QUERY,
    NEW_SANDBOX, /* the node that is to have it */
    NEW_VOLUME,
    NEW_TEMPLATE,
    NEW_SCHEDULE,
    ALL_LISTS, /* every node, and their replies are merged */
    ALL_PAGES,
    ALL_SANDBOXES,
    ALL_METRICS,
    ALL_EVENTS,
};

/* A table of them ends with a zeroed one. */
struct route {
    const char *method; /* NULL for any */
    const char *path;   /* "*" stands for a segment, and "**" for the rest */
    void (*handle)(struct call *call);
    enum access access;
    unsigned flags;
    enum dialect dialect;
    enum locus locus;
    /* Answers a repeat under an Idempotency-Key, given the first reply. By default that is sent again. */
    void (*repeat)(struct call *call, json_t *reply);
    const char *missing; /* what this route is for, if kiln does not have that */
};
