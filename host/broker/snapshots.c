#include "host/broker/snapshots.h"

#include "host/broker/boundary.h"
#include "host/broker/broker.h"
#include "host/disk/image.h"
#include "host/disk/snapshot.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>

static int check_name(const char *name, struct error *err) {
    if (name && is_plain_name(name)) return 0;
    error_format(err, EINVAL, "\"%.200s\" is not a snapshot name", OR_DEFAULT(name, ""));
    return error_remedy(err, "use up to %d letters, digits, '.', '_' and '-', with a letter or digit first",
                        MAX_NAME_BYTES);
}

static int find_folder(char folder[static PATH_MAX], const char *shelf, const char *name, struct error *err) {
    if (check_name(name, err) < 0) return -1;
    if (text_format(folder, PATH_MAX, "%s/%s", shelf, name) == 0 && access(folder, F_OK) == 0) return 0;
    if (errno != ENOENT) return error_errno(err, "look for snapshots in %s", shelf);
    error_format(err, ENOENT, "there is no snapshot \"%s\" in %s", name, shelf);
    return error_remedy(err, "check the name and KILN_HOME");
}

int snapshots_check_free(const char *shelf, const char *name, struct error *err) {
    char folder[PATH_MAX];
    if (find_folder(folder, shelf, name, err) < 0) return err->code == ENOENT ? 0 : -1;
    error_format(err, EEXIST, "there is a snapshot \"%s\" already", name);
    return error_remedy(err, "choose another name, or remove that one first");
}

int snapshots_find(struct manifest *manifest, char folder[static PATH_MAX], const char *shelf,
                   const char *name, struct error *err) {
    *manifest = (struct manifest){0};
    if (find_folder(folder, shelf, name, err) < 0) return -1;
    if (manifest_load(manifest, folder, err) == 0) return 0;
    if (err->code != EINVAL && err->code != ENOENT) return -1;
    err->code = EBADMSG;
    return error_remedy(err, "mend that file, or bring the snapshot back from a backup");
}

struct kiln_snapshot snapshots_describe(const char *name, const struct manifest *manifest,
                                        uint64_t stored_bytes) {
    return (struct kiln_snapshot){
        .name = name,
        .sandbox_id = manifest->sandbox_id,
        .image = manifest->image,
        .created_s = (int64_t)(manifest->created_ns / 1000000000),
        .cpus = manifest->cpus,
        .memory_bytes = manifest->memory_bytes,
        .disk_bytes = manifest->disk_bytes,
        .stored_bytes = stored_bytes,
        .is_pause = manifest->is_pause,
        .has_memory = manifest->has_memory,
    };
}

static int is_named_like_a_snapshot(const struct dirent *entry) {
    return is_plain_name(entry->d_name);
}

static int by_name(const struct dirent **one, const struct dirent **other) {
    return strcmp((*one)->d_name, (*other)->d_name);
}

int kiln_snapshot_list(kiln_broker *broker,
                       void (*on_snapshot)(const struct kiln_snapshot *snapshot, void *data), void *data,
                       kiln_error *err) {
    const char *shelf = broker->paths.snapshots;
    struct error fault;
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(shelf, &entries, is_named_like_a_snapshot, by_name);
    if (count < 0 && errno != ENOENT) {
        error_format_errno(&fault, "look for snapshots in %s", shelf);
        return error_export(&fault, err);
    }
    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *entry = entries[i];
        AUTO(manifest_close) struct manifest manifest;
        char folder[PATH_MAX];
        kiln_error damage;
        struct kiln_snapshot snapshot = {
            .name = entry->d_name, .sandbox_id = "", .image = "", .error = &damage};
        if (snapshots_find(&manifest, folder, shelf, entry->d_name, &fault) == 0)
            snapshot = snapshots_describe(entry->d_name, &manifest, snapshot_stored_bytes(AT_FDCWD, folder));
        else if (access(folder, F_OK) < 0 && errno == ENOENT)
            continue; /* removed meanwhile */
        else
            error_export(&fault, &damage);
        if (on_snapshot) on_snapshot(&snapshot, data);
    }
    return 0;
}

int kiln_snapshot_remove(kiln_broker *broker, const char *name, kiln_error *err) {
    char folder[PATH_MAX];
    struct error fault;
    if (find_folder(folder, broker->paths.snapshots, name, &fault) < 0 ||
        snapshot_remove(broker->paths.snapshots, name, &fault) < 0)
        return error_export(&fault, err);
    return 0;
}

struct removal {
    uv_work_t work;
    char shelf[PATH_MAX], name[NAME_MAX + 1];
    void (*on_removed)(void *data);
    void *data;
};

static void remove_now(uv_work_t *work) {
    const struct removal *removal = work->data;
    struct error ignored;
    snapshot_remove(removal->shelf, removal->name, &ignored);
}

static void on_removal_done(uv_work_t *work, int status) {
    (void)status;
    AUTO_FREE struct removal *removal = work->data;
    if (removal->on_removed) removal->on_removed(removal->data);
}

int snapshots_remove_later(uv_loop_t *loop, const char *shelf, const char *name,
                           void (*on_removed)(void *data), void *data) {
    struct removal *removal = malloc(sizeof *removal);
    if (!removal) return -1;
    *removal = (struct removal){.work.data = removal, .on_removed = on_removed, .data = data};
    snprintf(removal->shelf, sizeof removal->shelf, "%s", shelf);
    snprintf(removal->name, sizeof removal->name, "%s", name);
    return uv_queue_work(loop, &removal->work, remove_now, on_removal_done);
}
