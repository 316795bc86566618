/* The cluster's key, which every node has in its home, and all that follows from it: etcd sees only sealed
 * values, and nodes know each other by it. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <jansson.h>
#include <openssl/types.h>
#include <stdbool.h>

#define CLUSTER_KEY_FILE "cluster-key"
#define OPERATOR_HEADER "Kiln-Operator"
#define SEAL_KEY_BYTES 32

struct seal {
    uint8_t values_key[SEAL_KEY_BYTES], peers_key[SEAL_KEY_BYTES];
    char operator_token[2 * SEAL_KEY_BYTES + 1];
};

/* Blocks. Fails with ENOENT if the home has none, unless it `may_create` one. */
int seal_load(struct seal *seal, const char *home, bool may_create, struct error *err);
bool seal_is_operators(const struct seal *seal, const char *token);

/* Appends the sealed value, which opens only under the same name. Returns -1 when out of memory. */
int seal_close(const struct seal *seal, const char *name, const json_t *value, struct buffer *sealed);
/* Returns NULL if it was not sealed with this key. */
json_t *seal_open(const struct seal *seal, const char *name, struct bytes sealed);

/* TLS, for either end, with whoever has the key and with nobody else; or NULL. It borrows the seal. */
SSL_CTX *seal_make_tls(const struct seal *seal);
