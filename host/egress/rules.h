/* Lists of rules, read from the text that kiln.h describes. */
#pragma once

#include "host/egress/ip.h"
#include "protocol/base/error.h"

#define MAX_RULES 1024

struct rule {
    enum { RULE_ANY, RULE_NAME, RULE_DOMAIN, RULE_RANGE } kind;
    char *name; /* of a domain, with its leading dot */
    struct ip_range range;
    uint16_t first_port, last_port;
};

struct rule_list {
    struct rule *each;
    size_t count;
};

struct rules {
    struct rule_list allow, deny;
};

/* Either list may be NULL. Free the rules even if this fails. */
int rules_parse(struct rules *rules, const char *const *allow, const char *const *deny, struct error *err);
void rules_free(struct rules *rules);

bool rule_has_name(const struct rule *rule, const char *name);
/* The preset that has this host, or NULL. */
const char *rules_preset_for(const char *name);
