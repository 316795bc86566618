/* Checks the host's side of each --put and --get. */
#include "host/cli/copy_plan.h"

#include "host/cli/host_path.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/walk.h"
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

static bool is_file_or_folder(const struct stat *found) {
    return S_ISREG(found->st_mode) || S_ISDIR(found->st_mode);
}

static int refuse_special(const char *path, const char *remedy, struct error *err) {
    error_format(err, EINVAL, "%s is not a regular file or a folder", path);
    return error_remedy(err, "%s", remedy);
}

/* Measures the source, and finds what in it cannot be read. */
static int survey_source(struct planned_copy *copy, struct error *err) {
    AUTO(walk_close) struct walk walk;
    if (walk_open(&walk, copy->host_path) < 0) return error_errno(err, "read %s", copy->host_path);
    for (; walk_next(&walk); copy->entries++) {
        bool is_file = S_ISREG(walk.status.st_mode);
        errno = walk.error;
        if (walk.error || (is_file && access(walk.path, R_OK) < 0))
            return error_errno(err, "read %s", walk.path);
        if (is_file) copy->bytes += (uint64_t)walk.status.st_size;
    }
    return 0;
}

static int plan_put(struct planned_copy *copy, struct copy_spec *spec, struct error *err) {
    struct stat found;
    if (stat(spec->source, &found) < 0) return error_errno(err, "read %s", spec->source);
    if (!is_file_or_folder(&found))
        return refuse_special(spec->source, "pass a stream on stdin instead", err);
    copy->guest_path = TAKE(spec->destination);
    copy->host_path = realpath(spec->source, NULL);
    return copy->host_path ? survey_source(copy, err) : error_errno(err, "read %s", spec->source);
}

/* The first thing made goes into the destination if that is a folder, else into the nearest one above it. */
static int check_writable(const char *path, struct error *err) {
    AUTO_FREE char *folder = strdup(path);
    if (!folder) return error_no_memory(err);
    AUTO_CLOSE int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (bool may_climb = errno == ENOENT || errno == ENOTDIR; fd < 0 && may_climb;
         may_climb = errno == ENOENT)
        fd = open(dirname(folder), O_PATH | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 || host_path_try_writing(fd) < 0 ? error_errno(err, "write in %s", folder) : 0;
}

/* A copy takes the place of its destination, which must not happen to a device or to /dev/stdout. */
static int check_replaceable(const char *path, struct error *err) {
    struct stat found;
    if (lstat(path, &found) < 0 || is_file_or_folder(&found)) return 0;
    if (stat(path, &found) == 0 && S_ISDIR(found.st_mode)) return 0;
    return refuse_special(path, "name another path; to stream a file out, have the command print it", err);
}

static int plan_get(struct planned_copy *copy, struct copy_spec *spec, struct error *err) {
    if (check_replaceable(spec->destination, err) < 0) return -1;
    copy->guest_path = TAKE(spec->source);
    copy->host_path = host_path_resolve(spec->destination);
    if (!copy->host_path) return error_errno(err, "find %s", spec->destination);
    return check_writable(copy->host_path, err);
}

int planned_copy_make(struct planned_copy *copy, struct copy_spec *spec, struct error *err) {
    return (copy->direction == COPY_PUT ? plan_put : plan_get)(copy, spec, err);
}

void planned_copy_free(struct planned_copy *copy) {
    free(copy->guest_path);
    free(copy->host_path);
}

/* One get can bring a symlink to where the other's path then leads through it. */
static int check_apart(const struct planned_copy *copy, const struct planned_copy *other, struct error *err) {
    if (!host_path_is_within(copy->host_path, other->host_path) &&
        !host_path_is_within(other->host_path, copy->host_path))
        return 0;
    error_format(err, EINVAL, "its destination overlaps that of --get %s", other->text);
    return error_remedy(err, "give each --get a destination that is not inside another's");
}

static int plan_last_copy(struct copy_plan *plan, struct error *err) {
    struct planned_copy *copy = &plan->copies[plan->count - 1];
    AUTO(copy_spec_free) struct copy_spec spec = {0};
    if (copy_spec_parse(copy->text, copy->direction == COPY_PUT, &spec, err) < 0) return -1;
    if (planned_copy_make(copy, &spec, err) < 0) return -1;
    if (copy->direction == COPY_PUT) return 0;
    for (const struct planned_copy *other = plan->copies; other < copy; other++)
        if (check_apart(copy, other, err) < 0) return -1;
    return 0;
}

int copy_plan_make(struct copy_plan *plan, enum copy_direction direction, const struct words *texts,
                   struct error *err) {
    *plan = (struct copy_plan){0};
    if (texts->count == 0) return 0;
    plan->copies = calloc(texts->count, sizeof *plan->copies);
    if (!plan->copies) return error_no_memory(err);
    for (size_t i = 0; i < texts->count; i++) {
        plan->copies[plan->count++] = (struct planned_copy){.direction = direction, .text = texts->items[i]};
        if (plan_last_copy(plan, err) < 0) return copy_plan_blame(&plan->copies[i], err);
    }
    return 0;
}

void copy_plan_free(struct copy_plan *plan) {
    for (size_t i = 0; i < plan->count; i++) planned_copy_free(&plan->copies[i]);
    free(plan->copies);
    *plan = (struct copy_plan){0};
}

int copy_plan_blame(const struct planned_copy *copy, struct error *err) {
    return error_wrap(err, "--%s %s", copy->direction == COPY_PUT ? "put" : "get", copy->text);
}
