/* The terms on which a server gives out sandboxes, as its operator sets them. */
#pragma once

#include "host/store/clerk.h"
#include <kiln.h>

#define MAX_TEMPLATES 64

/* An image, and the size that it is served in. Zero leaves a size to the image. */
struct template_terms {
    const char *name;
    uint64_t cpus, memory_bytes, disk_bytes;
    uint64_t pool_min, pool_max; /* a maximum of 0 means no pool */
    uint64_t soft_timeout_ms;    /* in place of the server's; 0 for none */
    bool is_optional;            /* the server starts even if its image cannot be built */
};

/* For the templates that owners build. */
struct build_terms {
    uint64_t max_running; /* 0 for no builds */
    uint64_t timeout_ms, max_upload_bytes, max_log_bytes;
    uint64_t retention_ms;        /* of uploads and cached layers that no build has used */
    const char *plain_registries; /* HOST[:PORT] that need no TLS, with commas between them; may be NULL */
    const char *url;              /* at which clients reach the server, if the operator has said */
};

#define PRICE_UNITS 1000000

/* In millionths of whatever money the operator counts in. */
struct prices {
    uint64_t cpu_hour, memory_gib_hour, egress_gib;
};

struct watch_terms {
    const char *overseer;                  /* the owner who sees all keys' use; may be NULL */
    const char *webhook, *secret_file;     /* its URL, and what it is signed with; either may be NULL */
    void (*on_event)(const json_t *event); /* gets each that the webhook would; may be NULL */
};

/* Defaults are the caller's to fill in; zero means what is said here. */
struct terms {
    struct template_terms templates[MAX_TEMPLATES]; /* other images are served too, with no pool */
    size_t template_count;
    const char *backend; /* may be NULL */
    bool cannot_pause;   /* on that */

    uint64_t soft_timeout_ms; /* for commands that set none; 0 for none */
    uint64_t max_lifetime_ms; /* 0 for none */
    uint64_t grace_ms;
    bool traces; /* all sandboxes' processes and file changes are audited */

    const char *const *refused_modules, *const *refused_calls; /* in Python cells; may be NULL */

    struct kiln_rules ceiling;           /* what any sandbox may reach; by default nothing */
    struct kiln_network_options network; /* its port, resolver, proxy and limits alone */
    const char *authority;               /* as for secrets; may be NULL */
    const char *const *bridges;          /* that sandboxes may ask for; may be NULL */

    uint64_t max_sandboxes; /* running at once; 0 leaves it to the rest */
    uint64_t
        memory_reserve_bytes; /* kept from sandboxes; 0 for a tenth of the host's, and 512 MiB at least */
    uint64_t cpu_overcommit;  /* vCPUs for each of the host's CPUs */
    uint64_t disk_reserve_bytes;
    uint64_t disk_overcommit; /* how many times the free disk may be promised, as disks are sparse */
    uint64_t queue_length, queue_wait_ms;

    struct clerk_options audit;
    struct build_terms builds;
    struct prices prices;
    struct watch_terms watching;
};
