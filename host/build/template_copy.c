/* A template's COPY. The client has matched the pattern already, so all that counts of it is the part before
 * its first wildcard. A file there is copied itself; of a folder, the content is. */
#include "host/build/template.h"

#include "host/build/roster.h"
#include "host/build/tarball.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <string.h>

struct selection {
    struct tarball tarball;
    char stem[PATH_MAX]; /* tidy */
};

static int find_stem(char stem[static PATH_MAX], const char *pattern, struct error *err) {
    char plain[PATH_MAX];
    size_t len = 0, folder_len = 0;
    for (; *pattern && !strchr("*?[{", *pattern); pattern++) {
        if (len == sizeof plain - 1) return error_set(err, ENAMETOOLONG, "its source's path is too long");
        pattern += *pattern == '\\' && pattern[1];
        if (*pattern == '/') folder_len = len;
        plain[len++] = *pattern;
    }
    plain[*pattern ? folder_len : len] = '\0';
    return path_tidy(stem, plain, err);
}

/* Empty for the stem itself, and NULL for what is not below it. */
static const char *below(const char *stem, const char *path) {
    size_t len = strlen(stem);
    if (len == 0) return path;
    if (strncmp(path, stem, len) != 0 || (path[len] && path[len] != '/')) return NULL;
    return path + len + (path[len] == '/');
}

/* ---- Pouring what lies below the stem ---- */

struct sieve {
    struct sink sink;
    struct sink *next;
    const char *stem;
    bool passes; /* the present member */
};

static int sift_member(struct sink *sink, const struct member *given, struct error *err) {
    struct sieve *sieve = CONTAINER_OF(sink, struct sieve, sink);
    struct member member = *given;
    member.path = below(sieve->stem, given->path);
    sieve->passes = member.path && (member.path[0] || member.kind != MEMBER_FOLDER);
    if (!sieve->passes) return 0;
    member.is_named = !member.path[0];
    if (member.is_named) member.path = basename(given->path);
    if (member.kind == MEMBER_LINK && !(member.target = below(sieve->stem, given->target)))
        return error_set(err, EINVAL, "%.200s is a hard link to a file that is not copied", given->path);
    member.uid = member.gid = 0; /* the client's would only keep the cache from finding it */
    return sieve->next->begin(sieve->next, &member, err);
}

static int sift_content(struct sink *sink, struct bytes content, struct error *err) {
    struct sieve *sieve = CONTAINER_OF(sink, struct sieve, sink);
    return sieve->passes ? sieve->next->add(sieve->next, content, err) : 0;
}

static int pour_selection(const void *data, struct sink *sink, struct error *err) {
    const struct selection *selection = data;
    struct sieve sieve = {{sift_member, sift_content}, sink, .stem = selection->stem};
    return pour_tarball(&selection->tarball, &sieve.sink, err);
}

/* ---- What the stem is, which the first member at or below it tells ---- */

struct glance {
    struct sink sink;
    const char *stem;
    bool is_found, is_folder;
};

static int glance_at_member(struct sink *sink, const struct member *member, struct error *err) {
    struct glance *glance = CONTAINER_OF(sink, struct glance, sink);
    const char *rest = below(glance->stem, member->path);
    if (!rest) return 0;
    glance->is_found = true;
    glance->is_folder = rest[0] || member->kind == MEMBER_FOLDER;
    return error_set(err, ECANCELED, "the rest is not needed");
}

static int skip_content(struct sink *sink, struct bytes content, struct error *err) {
    (void)sink, (void)content, (void)err;
    return 0;
}

static int open_upload(const struct build *build, const char *hash, struct error *err) {
    char path[PATH_MAX];
    if (!hash[0] || hash[strspn(hash, "0123456789abcdef")])
        return error_set(err, EINVAL, "\"%.200s\" is not a hash of files", hash);
    if (text_format(path, sizeof path, "%s/%s", OR_DEFAULT(text_or_null(build->task, "uploads"), "."), hash) <
        0)
        return error_errno(err, "find its files");
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 || errno != ENOENT) return fd < 0 ? error_errno(err, "open its files") : fd;
    error_format(err, ENOENT, "its files have not been uploaded, or have since been removed");
    return error_remedy(err, "build it again, which uploads them");
}

int template_copy(struct stage *stage, const char *hash, const char *pattern, struct place place,
                  struct error *err) {
    AUTO_CLOSE int fd = open_upload(stage->build, hash, err);
    struct selection selection = {.tarball = {fd, "its upload"}};
    struct glance glance = {{glance_at_member, skip_content}, .stem = selection.stem};
    if (fd < 0 || find_stem(selection.stem, pattern, err) < 0 ||
        (pour_tarball(&selection.tarball, &glance.sink, err) < 0 && !glance.is_found))
        return -1;
    if (!glance.is_found && selection.stem[0])
        return error_set(err, ENOENT, "its upload has nothing at %.200s", selection.stem);

    char destination[PATH_MAX];
    if (text_format(destination, sizeof destination, "%s%s", place.destination[0] ? place.destination : ".",
                    glance.is_folder || !glance.is_found ? "/" : "") < 0)
        return error_errno(err, "its destination");
    place.destination = destination;
    return stage_copy(stage, place, (struct source){pour_selection, &selection}, err);
}
