/* The sandbox's own certificate authority, whose key never leaves this process. */
#pragma once

#include "protocol/base/error.h"
#include <openssl/x509.h>

struct authority {
    EVP_PKEY *key, *leaf_key;
    X509 *certificate;
};

/* The same seed gives the same name and key, which is all that a guest's trust rests on. */
int authority_derive(struct authority *authority, const char *seed, struct error *err);
/* Its certificate, as the guest's operation "trust" takes it. NULL when out of memory. */
char *authority_describe(const struct authority *authority);
/* A certificate for `name` and the leaf key. NULL when out of memory. */
X509 *authority_issue(const struct authority *authority, const char *name);
