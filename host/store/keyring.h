/* A home's API keys. Only their digests are kept, in a file that `kiln key` may replace while a server runs.
 */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>

#define KEY_NAME_BYTES 64

struct keyring;

struct api_key {
    char name[KEY_NAME_BYTES + 1];
    char owner[KEY_NAME_BYTES + 1]; /* keys with one owner see the same objects */
};

/* Blocks. In a home that has never had a key, makes the first and leaves it for `kiln env`. */
int keyring_open(const char *home, struct keyring **keyring, struct error *err);
void keyring_close(struct keyring *keyring);

/* These two see every change that has been finished, and know only keys that are not revoked. */
bool keyring_find(struct keyring *keyring, const char *secret, struct api_key *key);
bool keyring_has_owner(struct keyring *keyring, const char *owner);
