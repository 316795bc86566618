/* A server's hold on its home, and the file there that tells clients where it is. */
#pragma once

#include "protocol/base/error.h"
#include <limits.h>

/* A zeroed one holds nothing. */
struct tenure {
    char home[PATH_MAX];
    int lock;
};

/* Fails with EBUSY if the home has a server. */
int tenure_take(struct tenure *tenure, const char *home, struct error *err);
/* `certificate` may be NULL. */
int tenure_announce(const struct tenure *tenure, const char *url, const char *certificate, struct error *err);
/* Clients then wait for the next server. */
void tenure_withdraw(const struct tenure *tenure);
void tenure_end(struct tenure *tenure);
