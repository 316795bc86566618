/* A home's secrets, in files that only its user can read: one for each owner of API keys, and one for the
 * commands that need no server, whose owner is NULL here.
 *
 * A secret is described as {id, name, owner, version, created, updated, metadata, placeholder,
 * randomized_placeholder, hosts, header, fetch, revoke}, with null for what it lacks, and never with its
 * value. Names match in any letter case. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>
#include <stdbool.h>
#include <uv.h>

#define SECRET_NAME_BYTES 128
#define SECRET_VALUE_BYTES (16 * KIB)
#define SECRETS_PER_OWNER 256
#define SECRET_MARK "{}" /* stands for the value in a secret's header */

enum secret_deed {
    SECRET_LIST, /* gives an array, oldest first; the others give one description */
    SECRET_GET,
    SECRET_CREATE,
    SECRET_UPDATE,
    SECRET_SET, /* whichever of those two fits */
    SECRET_REMOVE,
    SECRET_REVEAL, /* all of them as they are stored; for grant.h */
};

struct secret_request {
    enum secret_deed deed;
    const char *owner;
    const char *name; /* or the id of one that exists */
    /* To store: any of {value, metadata, randomized_placeholder}, and from the operator also {hosts, header,
     * fetch, revoke}. What is left out stays, and null removes. A value and `fetch` replace each other. */
    json_t *fields;
    /* Nobody else may store commands or hosts, or change a secret that has any, or see its commands. */
    bool is_operator;
};

/* Blocks. Returns NULL on failure: ENOENT for no such secret, EEXIST, EINVAL, EPERM, EDQUOT for too many, and
 * EIO for a store that cannot be read or written. */
json_t *secrets_do(const char *home, const struct secret_request *request, struct error *err);

/* `result` is only lent. */
typedef void secrets_done(void *data, json_t *result, const struct error *failure);

/* The same, off the loop. Copies the request. Unless it fails, with EAGAIN if too many wait, it calls back
 * exactly once, later. */
int secrets_ask(uv_loop_t *loop, const char *home, const struct secret_request *request, secrets_done *done,
                void *data, struct error *err);

/* What stands between "${e2b.secrets." and "}" for it: its name, unless it was given a random one. */
const char *secret_reference(const json_t *secret);
