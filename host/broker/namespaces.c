#include "host/broker/namespaces.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

enum { ID_COUNT = 65536, FIRST_ID = 100000 };

static bool is_set(int root_fd, const char *path, const char *value) {
    char text[32];
    read_text_at(root_fd, path, text, sizeof text);
    return strcmp(text, value) == 0;
}

/* AppArmor comes last, as its profile does not help where user namespaces are off altogether. */
void namespaces_name_remedy(int root_fd, const char *helpers, struct error *err) {
    if (is_set(root_fd, "proc/sys/user/max_user_namespaces", "0\n"))
        error_format_remedy(err, "run `sudo sysctl user.max_user_namespaces=15000`");
    else if (is_set(root_fd, "proc/sys/kernel/unprivileged_userns_clone", "0\n"))
        error_format_remedy(err, "run `sudo sysctl kernel.unprivileged_userns_clone=1`");
    else if (is_set(root_fd, "proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n"))
        error_format_remedy(err, "AppArmor restricts user namespaces: run `sudo %s/apparmor load`", helpers);
    else
        error_format_remedy(
            err, "allow user namespaces and mounting /proc; in a container, that needs --privileged");
}

/* The first id past all ranges in a table of NAME:FIRST:COUNT lines, or 0 if the user has a range. */
static uint64_t find_free_range(int root_fd, const char *path, const char *user) {
    AUTO_CLOSE int fd = openat(root_fd, path, O_RDONLY | O_CLOEXEC);
    AUTO_FCLOSE FILE *table = fd < 0 ? NULL : fdopen(fd, "r");
    if (!table) return FIRST_ID;
    take_fd(&fd);

    uint64_t free_id = FIRST_ID;
    char line[512];
    while (fgets(line, sizeof line, table)) {
        char *at = strchr(line, ':');
        if (!at) continue;
        *at = '\0';
        uint64_t first = strtoull(at + 1, &at, 10), count = *at == ':' ? strtoull(at + 1, NULL, 10) : 0;
        if (strcmp(line, user) == 0 && count >= ID_COUNT) return 0;
        free_id = MAX(free_id, first + count);
    }
    return free_id;
}

int namespaces_check_ids(int root_fd, const char *user, struct error *err) {
    static const struct {
        const char *path, *option;
    } tables[] = {{"etc/subuid", "--add-subuids"}, {"etc/subgid", "--add-subgids"}};
    char options[COUNT_OF(tables)][64] = {0};
    const char *lacking = NULL;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        uint64_t first = find_free_range(root_fd, tables[i].path, user);
        if (!first) continue;
        text_format(options[i], sizeof options[i], "%s %" PRIu64 "-%" PRIu64 " ", tables[i].option, first,
                    first + ID_COUNT - 1);
        if (!lacking) lacking = tables[i].path;
    }
    if (!lacking) return 0;
    error_format(err, EPERM, "/%s has no range of %d ids for %s", lacking, ID_COUNT, user);
    return error_remedy(err, "run `sudo usermod %s%s%s`", options[0], options[1], user);
}
