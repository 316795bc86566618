/* The guest's users, read from /etc/passwd and /etc/group: a static program has no NSS. These calls block,
 * so they are for children of the supervisor. */
#pragma once

#include "protocol/base/error.h"
#include <limits.h>
#include <sys/types.h>

struct user {
    uid_t uid;
    gid_t gid;
    char name[LOGIN_NAME_MAX], home[PATH_MAX], shell[PATH_MAX];
};

/* `spec` is a name or a number, with an optional ":group"; empty means root. */
int user_find(const char *spec, struct user *user, struct error *err);
/* From now on a number that has no account is in root's group, and not in that of the same number. */
void user_follow_containers(void);
int user_become(const struct user *user, struct error *err);
/* Makes a path absolute: a relative one, and ~, start at the user's home. */
int user_resolve_path(const struct user *user, const char *path, char out[static PATH_MAX],
                      struct error *err);

/* The name for an id, or else the number. Each result is valid until the next call of its function. */
const char *user_name_of(uid_t uid);
const char *group_name_of(gid_t gid);
