#include "host/broker/volumes/choice.h"

#include "host/keeper/control.h"
#include "protocol/base/text.h"

_Static_assert(KILN_MAX_MOUNTS == MAX_MOUNTS, "callers size their lists by it");

/* ---- From the options ---- */

/* Neither path ends in a slash. */
static bool is_within(const char *path, const char *folder) {
    size_t len = strlen(folder);
    return strncmp(path, folder, len) == 0 && (!path[len] || path[len] == '/');
}

static bool overlaps(const char *one, const char *other) {
    return is_within(one, other) || is_within(other, one);
}

/* Leaves out "." and needless slashes. */
static bool clean_path(char out[static MAX_MOUNT_PATH_BYTES + 1], const char *path) {
    out[0] = '\0';
    for (size_t len; *(path += strspn(path, "/")); path += len) {
        size_t used = strlen(out);
        len = strcspn(path, "/");
        if (len == 1 && path[0] == '.') continue;
        if ((len == 2 && text_starts_with(path, "..")) ||
            text_format(out + used, MAX_MOUNT_PATH_BYTES + 1 - used, "/%.*s", (int)len, path) < 0)
            return false;
    }
    return out[0];
}

static int take_path(struct mount_row *row, const char *path, struct error *err) {
    static const char *const reserved[] = {"/dev", "/proc", "/sys", "/run/kiln-leases"};
    json_auto_t *as_utf8 = json_string(path);
    if (path[0] != '/' || !as_utf8 || !clean_path(row->path, path)) {
        error_format(err, EINVAL, "a volume cannot be mounted at \"%.300s\"", path);
        return error_remedy(err,
                            "give an absolute path such as /data, in UTF-8, of up to %d bytes and with no ..",
                            MAX_MOUNT_PATH_BYTES);
    }
    for (size_t i = 0; i < COUNT_OF(reserved); i++) {
        if (!overlaps(row->path, reserved[i])) continue;
        error_format(err, EINVAL, "a volume cannot be mounted at %s, as the guest needs %s", row->path,
                     reserved[i]);
        return error_remedy(err, "choose another path, such as /data");
    }
    return 0;
}

static int check_apart(const struct mount_row *one, const struct mount_row *other, struct error *err) {
    if (strcmp(one->name, other->name) == 0) {
        error_format(err, EINVAL, "the volume %s is to be mounted twice", one->name);
        return error_remedy(err, "mount it once, and make a symlink");
    }
    if (!overlaps(one->path, other->path)) return 0;
    error_format(err, EINVAL, "the mounts at %s and %s overlap", one->path, other->path);
    return error_remedy(err, "give each volume a folder of its own");
}

static int add_row(struct mount_table *table, const struct kiln_mount *mount, const char *owner,
                   struct error *err) {
    struct volume named;
    if (table->count == MAX_MOUNTS)
        return error_set(err, EINVAL, "a sandbox may mount at most %d volumes", MAX_MOUNTS);
    if (mount->flags & ~(uint64_t)(KILN_MOUNT_READ_ONLY | KILN_MOUNT_YIELDS))
        return error_set(err, ENOTSUP, "a mount flag is set that libkiln " KILN_VERSION " does not have");
    struct mount_row *row = &table->rows[table->count++];
    *row = (struct mount_row){.is_read_only = mount->flags & KILN_MOUNT_READ_ONLY,
                              .yields = mount->flags & KILN_MOUNT_YIELDS};
    if (volume_locate(&named, "", mount->volume, owner, err) < 0 ||
        take_path(row, OR_DEFAULT(mount->path, ""), err) < 0)
        return -1;
    memcpy(row->name, named.name, sizeof row->name);
    memcpy(table->owner, named.owner, sizeof table->owner);
    for (const struct mount_row *earlier = table->rows; earlier < row; earlier++)
        if (check_apart(earlier, row, err) < 0) return -1;
    return 0;
}

static int read_options(struct mount_table *table, const struct kiln_sandbox_options *options,
                        struct error *err) {
    table->count = 0;
    for (const struct kiln_mount *mount = options->mounts; mount && mount->volume; mount++)
        if (add_row(table, mount, OR_DEFAULT(options->volume_owner, DEFAULT_VOLUME_OWNER), err) < 0)
            return -1;
    return 0;
}

int mounts_check(const struct kiln_sandbox_options *options, struct error *err) {
    struct mount_table table;
    return read_options(&table, options, err);
}

/* Takes the volumes that have these names now, as they are now. */
static int identify(struct mount_table *table, const char *shelf, struct error *err) {
    for (struct mount_row *row = table->rows; row < table->rows + table->count; row++) {
        struct volume volume;
        if (volume_locate(&volume, shelf, row->name, table->owner, err) < 0 || volume_load(&volume, err) < 0)
            return -1;
        memcpy(row->id, volume.id, sizeof row->id);
        row->changed_ns = 0;
    }
    return 0;
}

/* ---- From a snapshot ---- */

static bool has_row(const struct mount_table *table, const struct mount_row *wanted) {
    for (const struct mount_row *row = table->rows; row < table->rows + table->count; row++)
        if (strcmp(row->name, wanted->name) == 0)
            return strcmp(row->path, wanted->path) == 0 && row->is_read_only == wanted->is_read_only;
    return false;
}

static bool are_alike(const struct mount_table *one, const struct mount_table *other) {
    for (size_t i = 0; i < one->count; i++)
        if (!has_row(other, &one->rows[i])) return false;
    return one->count == other->count && strcmp(one->owner, other->owner) == 0;
}

/* `given` may be NULL. */
static int check_restorable(const struct mount_table *saved, const struct mount_table *given, bool resumes,
                            struct error *err) {
    const struct mount_row *written = mount_table_written(saved);
    if (written && !resumes)
        error_format(err, EBUSY, "a copy with its memory would be a second writer of the volume %s",
                     written->name);
    else if (given && !are_alike(saved, given))
        error_format(err, EINVAL, "its memory has volumes mounted, such as %s at %s, and can have no others",
                     saved->rows[0].name, saved->rows[0].path);
    else
        return 0;
    return error_remedy(err, COLD_REMEDY);
}

int mounts_choose(struct blueprint *blueprint, const struct paths *paths,
                  const struct kiln_sandbox_options *options, struct error *err) {
    struct mount_table *table = &blueprint->mounts, saved;
    bool is_cold = options->flags & KILN_SANDBOX_COLD, resumes = options->flags & KILN_SANDBOX_RESUME;
    if (read_options(table, options, err) < 0) return -1;
    if (!options->snapshot || (is_cold && (options->mounts || !resumes)))
        return identify(table, paths->volumes, err);

    if (mount_table_load(&saved, blueprint->snapshot, err) < 0) return -1;
    blueprint->is_mounted = saved.count && !is_cold;
    if (blueprint->is_mounted && check_restorable(&saved, options->mounts ? table : NULL, resumes, err) < 0)
        return error_wrap(err, "restore %s", options->snapshot);
    if (saved.count) *table = saved;
    return blueprint->is_mounted ? 0 : identify(table, paths->volumes, err);
}
