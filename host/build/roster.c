#include "host/build/roster.h"

#include "protocol/base/cleanup.h"
#include <search.h>

#define MAX_PATH_BYTES (512 * MIB) /* of all together */

static int refuse(const char *path, const char *why, struct error *err) {
    return error_set(err, EINVAL, "the path \"%.300s\" %s", path, why);
}

int path_tidy(char tidy[static PATH_MAX], const char *path, struct error *err) {
    char *end = tidy;
    if (strlen(path) >= PATH_MAX) return refuse(path, "is too long", err);
    if (path[0] == '/') return refuse(path, "is absolute", err);
    for (const char *part = path; *part; part += strspn(part, "/")) {
        size_t len = strcspn(part, "/");
        if (len == 2 && memcmp(part, "..", 2) == 0) return refuse(path, "has \"..\" in it", err);
        if (len > NAME_MAX) return refuse(path, "has a name that is too long", err);
        if (len > 1 || part[0] != '.') end = mempcpy(end > tidy ? stpcpy(end, "/") : end, part, len);
        part += len;
    }
    *end = '\0';
    return 0;
}

/* The tree holds each name by its path. */
static int compare(const void *one, const void *other) {
    return strcmp(one, other);
}

static struct name *name_with(const void *path) {
    return CONTAINER_OF(path, struct name, path);
}

static struct name *find(const struct roster *roster, const char *path) {
    void **found = tfind(path, &roster->tree, compare);
    return found ? name_with(*found) : NULL;
}

static struct name *add(struct roster *roster, const char *path, struct error *err) {
    size_t size = strlen(path) + 1;
    if (++roster->count > MAX_MEMBERS || (roster->path_bytes += size) > MAX_PATH_BYTES) {
        error_format(err, E2BIG, "it has over %d files, or over %llu MiB of paths", MAX_MEMBERS,
                     MAX_PATH_BYTES / MIB);
        return NULL;
    }
    struct name *name = calloc(1, sizeof *name + size);
    if (name && tsearch(memcpy(name->path, path, size), &roster->tree, compare))
        return name; /* NOLINT: the tree has it */
    free(name);
    *err = NO_MEMORY;
    return NULL;
}

/* Upwards, as far as the first that is known, since all above that have been checked. */
static int reach_folders(struct roster *roster, const char *path, struct error *err) {
    char above[PATH_MAX];
    memcpy(above, path, strlen(path) + 1);
    for (char *slash; (slash = strrchr(above, '/'));) {
        *slash = '\0';
        struct name *known = find(roster, above), *folder = known ?: add(roster, above, err);
        if (!folder) return -1;
        if (folder->kind && folder->kind != MEMBER_FOLDER)
            return refuse(path,
                          folder->kind == MEMBER_SYMLINK ? "leads through a symlink" : "leads through a file",
                          err);
        folder->kind = MEMBER_FOLDER;
        if (known) break;
    }
    return 0;
}

struct name *roster_reach(struct roster *roster, const char *path, struct error *err) {
    return find(roster, path) ?: reach_folders(roster, path, err) < 0 ? NULL : add(roster, path, err);
}

static int check_fits(const struct name *name, const struct name *first, const struct member *member,
                      struct error *err) {
    if (name->kind && (name->kind == MEMBER_FOLDER) != (member->kind == MEMBER_FOLDER))
        return refuse(member->path, "is both a folder and a file or symlink", err);
    return name->is_linked_to && name != first
               ? refuse(member->path, "is replaced after a hard link to it", err)
               : 0;
}

struct name *roster_enter(struct roster *roster, const struct member *member, struct error *err) {
    struct name *first = member->kind == MEMBER_LINK ? find(roster, member->target) : NULL;
    if (member->kind == MEMBER_LINK && (!first || !first->kind || first->kind == MEMBER_FOLDER)) {
        refuse(member->path, "is a hard link to no earlier file", err);
        return NULL;
    }
    struct name *name = roster_reach(roster, member->path, err);
    if (!name || check_fits(name, first, member, err) < 0) return NULL;
    if (first && first != name) first->is_linked_to = true;
    name->kind = member->kind;
    return name;
}

struct visitor {
    void (*visit)(struct name *name, void *data);
    void *data;
};

static void visit_node(const void *node, VISIT when, void *data) {
    const struct visitor *visitor = data;
    if (when == postorder || when == leaf) visitor->visit(name_with(*(void *const *)node), visitor->data);
}

void roster_visit(const struct roster *roster, void (*visit)(struct name *name, void *data), void *data) {
    twalk_r(roster->tree, visit_node, &(struct visitor){visit, data});
}

static void free_name(void *path) {
    free(name_with(path));
}

void roster_free(struct roster *roster) {
    tdestroy(roster->tree, free_name);
    *roster = (struct roster){0};
}
