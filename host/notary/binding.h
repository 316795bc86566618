/* The hosts that a secret or a header is bound to. */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>
#include <stdint.h>

#define HOST_NAME_BYTES 253
#define HTTPS_PORT 443

/* Where a connection goes, and how. */
struct place {
    char name[HOST_NAME_BYTES + 1];
    uint16_t port;
    bool is_plain;
};

struct binding {
    char name[HOST_NAME_BYTES + 1]; /* for "*.domain", ".domain" */
    uint16_t port;                  /* 0 for any */
    bool allows_plain;
};

/* Reads "[http[s]://]NAME[:PORT]", where NAME may begin with "*.". */
int binding_parse(struct binding *binding, const char *text, size_t len, struct error *err);
/* Whether it names that host and port, whatever is spoken there. */
bool binding_names(const struct binding *binding, const char *name, uint16_t port);
/* Of two that name the same place, the narrower has the higher rank. */
unsigned binding_rank(const struct binding *binding);

/* Whether `len` bytes of `text` are the place's name, in any case and with or without the root's dot. */
bool place_is_named(const struct place *place, const char *text, size_t len);
