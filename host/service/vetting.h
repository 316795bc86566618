/* Which of an owner's secrets a licence may use. A `listing` is the store's, of that owner. */
#pragma once

#include "host/service/licence.h"

/* The secret that goes by that name in placeholders, or NULL. */
const json_t *listing_find(const json_t *listing, const char *name);
/* The same, and says why not. */
const json_t *listing_need(const json_t *listing, const char *name, struct error *err);

/* Fails unless each secret in the header's value is there, and may be sent to that host. */
int vet_header(const json_t *listing, const char *host, const char *value, struct error *err);
/* Of what `licence` has beyond `earlier`, which may be NULL: a secret that has been removed since it was
 * given must not stand in the way of other changes. */
int vet_licence(const json_t *listing, const json_t *licence, const json_t *earlier, struct error *err);
