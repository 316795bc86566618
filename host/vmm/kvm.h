/* The remedy for a /dev/kvm that its permissions keep closed. backend.h has the check itself. */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>
#include <sys/types.h>

struct kvm_access {
    mode_t mode;
    gid_t gid;
    const char *group; /* the name of `gid`, or NULL if it has none */
    bool is_member;    /* by the group database, which a login reads only at its start */
};

void kvm_name_remedy(const struct kvm_access *access, struct error *err);
