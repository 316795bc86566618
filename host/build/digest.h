/* SHA-256, by which a build knows what it has done before. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <jansson.h>
#include <openssl/types.h>
#include <stdbool.h>

#define DIGEST_DIGITS 64
#define DIGEST_PREFIX "sha256:"

struct digest {
    char hex[DIGEST_DIGITS + 1];
};

/* A zeroed one has taken nothing. */
struct digester {
    EVP_MD_CTX *context;
};

void digester_add(struct digester *digester, const void *data, size_t len);
void digester_free(struct digester *digester);
struct digest digester_finish(struct digester *digester);

/* Takes the value. */
struct digest digest_of_json(json_t *value);
int digest_of_file(int fd, struct digest *digest, struct error *err);
/* From "sha256:HEX". `text` may be NULL. */
int digest_parse(struct digest *digest, const char *text, struct error *err);
/* Fails, calling the file `name`, unless it has that digest. */
int digest_check(int fd, const struct digest *expected, const char *name, struct error *err);
