#include "host/cli/map/artifacts.h"

#include "host/cli/host_path.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include "protocol/base/walk.h"
#include <fcntl.h>
#include <ftw.h>
#include <string.h>
#include <sys/file.h>

static int check_unused(const char *folder, struct error *err) {
    AUTO_CLOSEDIR DIR *entries = opendir(folder);
    if (!entries) return error_errno(err, "read %s", folder);
    for (const struct dirent *entry; (entry = readdir(entries));) {
        if (entry->d_name[strspn(entry->d_name, "0123456789")]) continue;
        error_format(err, EEXIST, "%s/%s is where a line's artifacts would go", folder, entry->d_name);
        return error_remedy(err, "give --artifacts a new folder, or empty this one");
    }
    return 0;
}

int artifacts_claim(const char *folder, bool was_claimed, struct error *err) {
    AUTO_CLOSE int fd =
        make_folders(folder, 0777) < 0 ? -1 : open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || host_path_try_writing(fd) < 0) return error_errno(err, "write in %s", folder);
    if (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
        error_format(err, EBUSY, "another map is writing to %s", folder);
        return error_remedy(err, "give each map its own --artifacts");
    }
    if (!was_claimed && check_unused(folder, err) < 0) return -1;
    take_fd(&fd);
    return 0;
}

/* ---- Planning ---- */

static int refuse_way_out(struct error *err) {
    error_format(err, EINVAL, "its destination is not inside the item's folder");
    return error_remedy(err, "give a name that does not start with / and has no ..");
}

static int place_inside(char path[PATH_MAX], const char *folder, char *destination, struct error *err) {
    if (destination[0] == '/') return refuse_way_out(err);
    int status = text_format(path, PATH_MAX, "%s", folder);
    for (char *name; status == 0 && (name = strsep(&destination, "/"));) {
        if (strcmp(name, "..") == 0) return refuse_way_out(err);
        size_t len = strlen(path);
        if (*name && strcmp(name, ".") != 0) status = text_format(path + len, PATH_MAX - len, "/%s", name);
    }
    return status < 0 ? error_errno(err, "its destination") : 0;
}

/* One get can bring a symlink to where another's path then leads through it. */
static int plan_get(struct planned_copy *copy, const struct planned_copy *first, const char *folder,
                    struct error *err) {
    AUTO(copy_spec_free) struct copy_spec spec = {0};
    char path[PATH_MAX];
    if (copy_spec_parse(copy->text, false, &spec, err) < 0 ||
        place_inside(path, folder, spec.destination, err) < 0)
        return -1;
    copy->guest_path = TAKE(spec.source);
    if (!(copy->host_path = strdup(path))) return error_no_memory(err);
    for (const struct planned_copy *other = first; other < copy; other++) {
        if (!host_path_is_within(path, other->host_path) && !host_path_is_within(other->host_path, path))
            continue;
        error_format(err, EINVAL, "its name overlaps that of --get %s", other->text);
        return error_remedy(err, "give each --get a name that is not inside another's");
    }
    return 0;
}

int artifacts_plan(struct copy_plan *plan, const char *item_folder, const struct words *texts,
                   struct error *err) {
    if (texts->count == 0) return 0;
    if (!(plan->copies = calloc(texts->count, sizeof *plan->copies))) return error_no_memory(err);
    for (size_t i = 0; i < texts->count; i++) {
        struct planned_copy *copy = &plan->copies[plan->count++];
        *copy = (struct planned_copy){.direction = COPY_GET, .text = texts->items[i]};
        if (plan_get(copy, plan->copies, item_folder, err) < 0) return copy_plan_blame(copy, err);
    }
    return 0;
}

/* ---- Clearing ---- */

/* A copy keeps its modes, and those may forbid its owner to empty it. */
static void open_up(const char *folder) {
    AUTO(walk_close) struct walk walk;
    if (walk_open(&walk, folder) < 0) return;
    while (walk_next(&walk))
        if (walk.descend) chmod(walk.path, S_IRWXU);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    return remove(path);
}

int artifacts_clear(const char *item_folder) {
    struct stat found;
    if (lstat(item_folder, &found) < 0) return errno == ENOENT ? 0 : -1;
    if (S_ISDIR(found.st_mode)) open_up(item_folder);
    return nftw(item_folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}
