/* Reports the files that are changed on the root file system. One queue has those that were closed after
 * writing, and another the names that came or went. overlayfs cannot give the second, so that is read from
 * the disk which holds its upper layer. */
#include "guest/workers/trace.h"

#include "guest/boot.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statfs.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#define MERGE_MS 1000
#define NAME_EVENTS (FAN_CREATE | FAN_DELETE | FAN_MOVE | FAN_ONDIR)

int changes_open(struct changes *changes, struct error *err) {
    changes->writes_fd = events_open(0, FAN_CLOSE_WRITE, AT_FDCWD, "/", err);
    if (changes->writes_fd < 0) return -1;

    struct statfs root;
    bool is_overlay = statfs("/", &root) == 0 && root.f_type == OVERLAYFS_SUPER_MAGIC;
    changes->root = is_overlay ? UPPER_LAYER : "";
    changes->disk_fd = is_overlay ? boot_open_writable_disk() : open("/", O_RDONLY | O_CLOEXEC);
    /* A root without such a disk, or without file handles, still shows its writes. */
    struct error ignored;
    changes->names_fd = events_open(FAN_REPORT_DFID_NAME, NAME_EVENTS, changes->disk_fd, ".", &ignored);
    return 0;
}

static void report(struct changes *changes, pid_t pid, const char *path) {
    uint64_t hash = XXH64(path, strlen(path), 0), now_ms = monotonic_ms();
    struct recent_path *recent = &changes->recent[hash % RECENT_PATHS];
    if (recent->hash == hash && now_ms < recent->until_ms) return;
    *recent = (struct recent_path){hash, now_ms + MERGE_MS};
    tracer_report(changes->tracer,
                  (struct trace){.deed = DEED_FILE_CHANGED, .pid = (uint64_t)pid, .path = path});
}

static void on_write(const file_event *event, void *data) {
    char path[PATH_MAX];
    path_of_fd(event->fd, path);
    report(data, event->pid, path);
}

/* The event has the handle of a folder, and after that a name. Fails if the folder has gone. */
static int find_name(const struct changes *changes, const file_event *event, char *path, size_t size) {
    struct file_handle *handle = (void *)((struct fanotify_event_info_fid *)(event + 1))->handle;
    AUTO_CLOSE int fd = open_by_handle_at(changes->disk_fd, handle, O_PATH | O_CLOEXEC);
    char folder[PATH_MAX] = "";
    if (fd >= 0) path_of_fd(fd, folder);
    if (!folder[0]) return -1;
    return text_format(path, size, "%s/%s", folder[1] ? folder : "",
                       (char *)handle->f_handle + handle->handle_bytes);
}

static void on_name(const file_event *event, void *data) {
    struct changes *changes = data;
    char path[PATH_MAX + NAME_MAX + 1];
    /* Before overlayfs changes anything in a folder of the image, it moves a copy of that into the layer. */
    bool is_copy = changes->was_outside_root && event->mask == (FAN_MOVED_TO | FAN_ONDIR);
    bool is_found = find_name(changes, event, path, sizeof path) == 0;
    changes->was_outside_root = is_found && !text_starts_with(path, changes->root);
    if (!changes->was_outside_root && !is_copy)
        report(changes, event->pid, is_found ? path + strlen(changes->root) : "");
}

bool changes_read(struct changes *changes) {
    bool had_names = events_read(changes->tracer, changes->names_fd, on_name, changes);
    return events_read(changes->tracer, changes->writes_fd, on_write, changes) || had_names;
}
