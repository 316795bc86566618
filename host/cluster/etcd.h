/* A client of etcd's JSON gateway, version 3.4 or later. */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>
#include <openssl/types.h>
#include <uv.h>

struct etcd_options {
    const char *urls;                          /* with commas between them */
    const char *authority, *certificate, *key; /* PEM files, for https; may be NULL */
};

struct etcd {
    uv_loop_t *loop;
    uint64_t patience_ms; /* with each server */
    json_t *urls;
    size_t current; /* the one that answered last */
    SSL_CTX *tls;
};

struct etcd_call;

struct etcd_events {
    /* The call is over, and has been freed. `reply` is lent; it is NULL on failure, and so for every stream.
     */
    void (*on_done)(void *data, json_t *reply, const struct error *failure);
    void (*on_message)(void *data, json_t *message); /* for a stream; else NULL */
};

/* As number_at, for etcd, which writes its numbers as strings. */
int64_t etcd_number(const json_t *object, const char *name);

/* Close it even if this fails, once its calls are over. */
int etcd_open(struct etcd *etcd, uv_loop_t *loop, const struct etcd_options *options, uint64_t patience_ms,
              struct error *err);
void etcd_close(struct etcd *etcd);

/* Takes the request, and tries each server in turn, so it must be safe to repeat. Callbacks come later, and
 * never if this returns NULL, for lack of memory. `method` is such as "kv/txn". */
struct etcd_call *etcd_call(struct etcd *etcd, const char *method, json_t *request, struct etcd_events events,
                            void *data);
/* Takes the owner's pointer, and does nothing if that is NULL. No callback follows. Not from on_message. */
void etcd_cancel(struct etcd_call **owned);
