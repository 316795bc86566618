#include "guest/workers/attributes.h"

#include "protocol/base/text.h"
#include <linux/limits.h>
#include <string.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#define MAX_TEXT_BYTES (64 * KIB)
#define SHORTEST_TEXT_BYTES sizeof "a="

/* What listxattr gives. */
struct names {
    ssize_t len, next;
    char text[XATTR_LIST_MAX];
};

static const char *next_name(struct names *names, const char *prefix) {
    while (names->next < names->len) {
        const char *name = names->text + names->next;
        names->next += (ssize_t)strlen(name) + 1;
        if (text_starts_with(name, prefix)) return name;
    }
    return NULL;
}

/* Returns the bytes that it took, with the NUL, or 0 to leave the attribute out. */
static size_t read_one(const char *path, const char *name, const char *shown, char *out, size_t room) {
    size_t head_len = strlen(shown) + 1;
    if (!shown[0] || strchr(shown, '=') || head_len + 1 >= room) return 0;
    char *value = stpcpy(stpcpy(out, shown), "=");
    ssize_t len = getxattr(path, name, value, room - head_len - 1);
    if (len < 0 || memchr(value, '\0', (size_t)len)) return 0;
    value[len] = '\0';
    return head_len + (size_t)len + 1;
}

const char *const *attributes_read(const char *path, const char *prefix) {
    static char text[MAX_TEXT_BYTES];
    static const char *list[MAX_TEXT_BYTES / SHORTEST_TEXT_BYTES + 1];
    struct names names;
    names.next = 0;
    names.len = listxattr(path, names.text, sizeof names.text);

    size_t count = 0, used = 0;
    for (const char *name; (name = next_name(&names, prefix));) {
        size_t taken = read_one(path, name, name + strlen(prefix), text + used, sizeof text - used);
        if (taken) list[count++] = text + used;
        used += taken;
    }
    list[count] = NULL;
    return list;
}

static int set_one(int fd, const char *prefix, const char *attribute, struct error *err) {
    char name[XATTR_NAME_MAX + 1];
    const char *equals = strchrnul(attribute, '='), *value = *equals ? equals + 1 : equals;
    if (text_format(name, sizeof name, "%s%.*s", prefix, (int)(equals - attribute), attribute) == 0 &&
        fsetxattr(fd, name, value, strlen(value), 0) == 0)
        return 0;
    /* ext4 has one block for all of a file's attributes, and reports that it is full as it does the disk. */
    struct statvfs disk;
    if (errno == ENOSPC && fstatvfs(fd, &disk) == 0 && disk.f_bavail > 0)
        return error_set(err, E2BIG, "the attribute %s does not fit; use fewer or shorter ones", name);
    return error_errno(err, "set the attribute %s", name);
}

int attributes_replace(int fd, const char *prefix, const char *const *attributes, struct error *err) {
    struct names names;
    names.next = 0;
    names.len = flistxattr(fd, names.text, sizeof names.text);
    for (const char *name; (name = next_name(&names, prefix));)
        if (fremovexattr(fd, name) < 0 && errno != ENODATA)
            return error_errno(err, "remove the attribute %s", name);
    for (; *attributes; attributes++)
        if (set_one(fd, prefix, *attributes, err) < 0) return -1;
    return 0;
}
