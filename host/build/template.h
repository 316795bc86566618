/* The parts of an E2B template's build that template.c leaves to others. */
#pragma once

#include "host/build/stage.h"

#define TEMPLATE_USER "user" /* whom E2B's SDKs and the programs written for them expect */

/* ---- template_account.c ---- */

/* Gives an image that kiln did not make what the SDKs rely on: that user, sudo, and /bin/bash. */
int template_furnish(struct stage *stage, struct error *err);
/* Makes the account if there is none. */
int template_add_account(struct stage *stage, const char *name, bool may_sudo, struct error *err);

/* ---- template_copy.c ---- */

/* `pattern` is what the client packed into the upload, with paths that start at its context. */
int template_copy(struct stage *stage, const char *hash, const char *pattern, struct place place,
                  struct error *err);
