/* Decides where a sandbox may connect. It has no I/O, and a zeroed policy allows nothing. */
#pragma once

#include "host/egress/endpoint.h"
#include "host/egress/rules.h"

#define PEER_DOMAIN ".sandbox"

struct policy {
    struct rules rules, ceiling;
    bool has_ceiling;
    uint16_t own_port;
};

/* As much as is known so far. What is refused stays so when more is known. */
struct aim {
    const char *name;    /* NULL if the guest gave an address */
    uint16_t port;       /* 0 for a lookup */
    const struct ip *ip; /* NULL until the name has been resolved */
    bool is_own;         /* that address is the host's */
};

enum grant {
    GRANT_NONE,
    GRANT_FOR_NAME, /* so the connection must not ask its server for another */
    GRANT_FULL,
};

struct refusal {
    struct error error;
    char rule[ENDPOINT_TEXT_BYTES];
    bool needs_operator;
};

/* Fills in the refusal for GRANT_NONE. */
enum grant policy_judge(const struct policy *policy, const struct aim *given, struct refusal *refusal);
bool is_peer_name(const char *name);
void policy_free(struct policy *policy);
