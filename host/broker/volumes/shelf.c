/* The public calls that make, list and remove volumes. */
#include "host/broker/boundary.h"
#include "host/broker/broker.h"
#include "host/broker/volumes/format.h"
#include "host/disk/holders.h"
#include "host/disk/snapshot.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>

#define DEFAULT_BYTES (10 * GIB)
#define MIN_MIB 16
#define MAX_MIB (1024 * 1024ULL)
#define GATE_PATIENCE_MS 10000
#define GATE_POLL_US 10000

typedef int shelf_call(const struct paths *paths, const struct kiln_volume_options *options,
                       struct error *err);

static int locate(struct volume *volume, const struct paths *paths, const struct kiln_volume_options *options,
                  struct error *err) {
    return volume_locate(volume, paths->volumes, OR_DEFAULT(options->name, ""), options->owner, err);
}

/* ---- Listing ---- */

static uint64_t stored_bytes(const struct volume *volume) {
    char path[PATH_MAX];
    struct stat disk;
    if (volume_path(volume, VOLUME_DISK, path) < 0 || stat(path, &disk) < 0) return 0;
    return (uint64_t)disk.st_blocks * S_BLKSIZE;
}

static int tell(const struct volume *volume, const struct paths *paths,
                const struct kiln_volume_options *options, struct error *err) {
    AUTO(holders_close) struct holders holders = {volume, paths->snapshots, .fd = -1};
    AUTO(buffer_free) struct buffer list = {0};
    if (holders_open(&holders, err) < 0 || holders_list(&holders, &list, err) < 0) return -1;
    const struct holder *each = (const struct holder *)buffer_bytes(&list).data;
    size_t count = each ? list.len / sizeof *each : 0;
    AUTO_FREE struct kiln_holder *shown = calloc(count + 1, sizeof *shown);
    if (!shown) return error_no_memory(err);
    for (size_t i = 0; i < count; i++)
        shown[i] = (struct kiln_holder){each[i].sandbox_id,
                                        (each[i].is_read_only ? KILN_MOUNT_READ_ONLY : 0) |
                                            (each[i].yields ? KILN_MOUNT_YIELDS : 0),
                                        each[i].is_paused};
    struct kiln_volume described = {volume->name,      volume->id,         volume->secret,
                                    volume->created_s, volume->size_bytes, stored_bytes(volume),
                                    .holders = shown};
    if (options->on_volume) options->on_volume(&described, options->data);
    return 0;
}

static int list_one(const struct paths *paths, const struct kiln_volume_options *options, struct error *err) {
    struct volume volume;
    if (locate(&volume, paths, options, err) < 0 || volume_load(&volume, err) < 0) return -1;
    return tell(&volume, paths, options, err);
}

static void tell_damage(const struct kiln_volume_options *options, const struct error *cause) {
    kiln_error damage;
    error_export(cause, &damage);
    struct kiln_volume described = {options->name, "", "", .holders = &(struct kiln_holder){0},
                                    .error = &damage};
    if (options->on_volume) options->on_volume(&described, options->data);
}

/* By what comes before the owner. */
static int by_name(const struct dirent **one, const struct dirent **other) {
    size_t one_len = strcspn((*one)->d_name, "@"), other_len = strcspn((*other)->d_name, "@");
    return strncmp((*one)->d_name, (*other)->d_name, MIN(one_len, other_len))
               ?: (int)one_len - (int)other_len;
}

static int list(const struct paths *paths, const struct kiln_volume_options *options, struct error *err) {
    if (options->name) return list_one(paths, options, err);
    if (volume_check_owner(options->owner, err) < 0) return -1;
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(paths->volumes, &entries, NULL, by_name);
    if (count < 0 && errno != ENOENT) return error_errno(err, "look for volumes in %s", paths->volumes);
    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *entry = entries[i];
        char name[MAX_NAME_BYTES + 1];
        struct kiln_volume_options one = *options;
        one.name = name;
        if (volume_name_of(entry->d_name, options->owner, name) && list_one(paths, &one, err) < 0 &&
            err->code != ENOENT) /* or else it was removed meanwhile */
            tell_damage(&one, err);
    }
    return 0;
}

/* ---- Making ---- */

static int draw_digits(char *text, size_t size, struct error *err) {
    if (getrandom(text, size, 0) != (ssize_t)size) return error_errno(err, "draw random bytes");
    for (size_t i = 0; i < size; i++) text[i] = "0123456789abcdef"[text[i] & 15];
    text[size - 1] = '\0';
    return 0;
}

static int fill_draft(struct volume *volume, int folder_fd, struct error *err) {
    if (draw_digits(volume->id, sizeof volume->id, err) < 0 ||
        draw_digits(volume->secret, sizeof volume->secret, err) < 0 ||
        volume_format_disk(folder_fd, volume->size_bytes, err) < 0 ||
        volume_write_document(volume, folder_fd, err) < 0)
        return -1;
    if (mkdirat(folder_fd, VOLUME_HOLDERS, 0700) < 0 ||
        mknodat(folder_fd, VOLUME_SETTLED, S_IFREG | 0600, 0) < 0 || fsync(folder_fd) < 0)
        return error_errno(err, "write its folder");
    return 0;
}

static int refuse_name(const struct volume *volume, struct error *err) {
    error_format(err, EEXIST, "there is a volume \"%s\" already", volume->name);
    return error_remedy(err, "choose another name, or remove that one first");
}

/* Like a snapshot, it has its name only once it is whole. */
static int create(const struct paths *paths, const struct kiln_volume_options *options, struct error *err) {
    struct volume volume;
    uint64_t mib = OR_DEFAULT(options->size_bytes, DEFAULT_BYTES) / MIB;
    if (locate(&volume, paths, options, err) < 0 ||
        check_range("a volume size", mib, MIN_MIB, MAX_MIB, " MiB", err) < 0)
        return -1;
    if (access(volume.folder, F_OK) == 0) return refuse_name(&volume, err);
    volume.size_bytes = mib * MIB;
    volume.created_s = time(NULL);

    AUTO(folder_remove) struct folder draft = NO_FOLDER;
    snapshot_sweep(paths->volumes);
    if (snapshot_begin(&draft, paths->volumes, err) == 0 && fill_draft(&volume, draft.fd, err) == 0 &&
        snapshot_publish(&draft, paths->volumes, basename(volume.folder), true, err) == 0)
        return tell(&volume, paths, options, err);
    if (err->code == EEXIST) return refuse_name(&volume, err);
    if (!err->remedy[0]) error_format_remedy(err, "check that KILN_HOME can be written, and has free space");
    return error_wrap(err, "create the volume %s", volume.name);
}

/* ---- Removing ---- */

/* Succeeds with the gate. */
static int check_free(struct holders *holders, struct error *err) {
    for (uint64_t until_ms = monotonic_ms() + GATE_PATIENCE_MS; !holders_enter(holders); usleep(GATE_POLL_US))
        if (monotonic_ms() >= until_ms)
            return error_set(err, EBUSY, "the volume %s is in use: a sandbox is mounting it",
                             holders->volume->name);
    if (!holders_are_current(holders))
        return error_set(err, ENOENT, "the volume %s has been removed meanwhile", holders->volume->name);
    AUTO(buffer_free) struct buffer list = {0};
    if (holders_list(holders, &list, err) < 0) return -1;
    const struct holder *each = (const struct holder *)buffer_bytes(&list).data;
    for (size_t i = 0; each && i < list.len / sizeof *each; i++) {
        if (each[i].yields && !each[i].is_paused) continue;
        holders_refuse(holders, &each[i], err);
        return error_remedy(err, "end that sandbox first");
    }
    return 0;
}

/* One that is damaged can be removed too. */
static int remove_volume(const struct paths *paths, const struct kiln_volume_options *options,
                         struct error *err) {
    struct volume volume;
    AUTO(holders_close) struct holders holders = {&volume, paths->snapshots, .fd = -1};
    if (locate(&volume, paths, options, err) < 0 || (volume_load(&volume, err) < 0 && err->code != EBADMSG))
        return -1;
    if (holders_open(&holders, err) < 0 ? err->code != ENOENT : check_free(&holders, err) < 0) return -1;
    return snapshot_remove(paths->volumes, basename(volume.folder), err);
}

/* ---- The public calls ---- */

static int make_call(shelf_call *call, const kiln_broker *broker, const struct kiln_volume_options *given,
                     kiln_error *err) {
    struct kiln_volume_options options;
    struct error fault;
    if (options_copy(&options, sizeof options, given, &fault) < 0) return error_export(&fault, err);
    options.owner = OR_DEFAULT(options.owner, DEFAULT_VOLUME_OWNER);
    return call(&broker->paths, &options, &fault) < 0 ? error_export(&fault, err) : 0;
}

int kiln_volume_create(kiln_broker *broker, const struct kiln_volume_options *options, kiln_error *err) {
    return make_call(create, broker, options, err);
}

int kiln_volume_list(kiln_broker *broker, const struct kiln_volume_options *options, kiln_error *err) {
    return make_call(list, broker, options, err);
}

int kiln_volume_remove(kiln_broker *broker, const struct kiln_volume_options *options, kiln_error *err) {
    return make_call(remove_volume, broker, options, err);
}
