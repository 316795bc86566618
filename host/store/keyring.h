/* A home's API keys. Only their digests are kept, in a file that `kiln key` may replace while a server runs.
 */
#pragma once

#include "protocol/base/error.h"
#include <jansson.h>
#include <stdbool.h>

#define KEY_NAME_BYTES 64
#define KEY_SECRET_BYTES 44
#define DEFAULT_OWNER "default" /* of the first key, which has that name too */

struct keyring;

struct api_key {
    char name[KEY_NAME_BYTES + 1];
    char owner[KEY_NAME_BYTES + 1]; /* keys with one owner see the same objects */
};

/* Blocks. In a home that has never had a key for `kiln env`, makes one and leaves it there. */
int keyring_open(const char *home, struct keyring **keyring, struct error *err);
void keyring_close(struct keyring *keyring);

/* These two see every change that has been finished, and know only keys that are not revoked. */
bool keyring_find(struct keyring *keyring, const char *secret, struct api_key *key);
bool keyring_has_owner(struct keyring *keyring, const char *owner);
/* A new object of the owners of the keys in force, by the keys' names; or NULL. */
json_t *keyring_owners(struct keyring *keyring);

/* Of a key as it is stored. */
bool key_is_revoked(const json_t *key);
/* Of a key or an owner. */
int keyring_check_name(const char *name, struct error *err);

/* ---- For `kiln key`. These block. A key is described as {name, owner, created, revoked}. ---- */

/* Returns an array of all keys, revoked ones too, oldest first; or NULL. */
json_t *keyring_list(const char *home, struct error *err);
/* These return the key's description, or NULL. */
json_t *keyring_add(const char *home, const char *name, const char *owner,
                    char secret[static KEY_SECRET_BYTES + 1], struct error *err);
json_t *keyring_revoke(const char *home, const char *name, struct error *err);
/* Leaves a key for `kiln env`. */
int keyring_save(const char *home, const char *secret, struct error *err);
