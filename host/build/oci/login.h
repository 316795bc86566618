/* Answers a registry's demand for a login. */
#pragma once

#include "host/build/download.h"
#include "host/build/oci/reference.h"

/* `refused` has the challenge. Returns the value for an Authorization header, to be freed, or NULL. */
char *login_answer(struct build *build, const struct reference *reference, const struct download *refused,
                   struct error *err);
int login_explain_refusal(struct error *err);
