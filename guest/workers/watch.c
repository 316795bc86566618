/* The worker that reports changes in a folder, through inotify. */
#include "guest/child.h"
#include "guest/workers/entries.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include "protocol/base/walk.h"
#include <search.h>
#include <sys/inotify.h>

static const struct {
    uint32_t mask;
    enum change_kind kind;
} kinds[] = {
    {IN_CREATE | IN_MOVED_TO, CHANGE_CREATED}, {IN_MODIFY, CHANGE_WRITTEN},    {IN_DELETE, CHANGE_REMOVED},
    {IN_MOVED_FROM, CHANGE_RENAMED},           {IN_ATTRIB, CHANGE_ATTRIBUTES},
};
#define EVENTS                                                                                    \
    (IN_CREATE | IN_MOVED_TO | IN_MODIFY | IN_DELETE | IN_MOVED_FROM | IN_ATTRIB | IN_MOVE_SELF | \
     IN_EXCL_UNLINK)

struct folder {
    int id; /* inotify's */
    char path[];
};

struct watcher {
    struct work *work;
    int fd, root_id;
    void *folders;     /* a tsearch tree, by id */
    const char *moved; /* the folder whose watches are being dropped */
};

static int compare_ids(const void *left, const void *right) {
    return ((const struct folder *)left)->id - ((const struct folder *)right)->id;
}

static struct folder *find_folder(const struct watcher *watcher, int id) {
    struct folder **found = tfind(&(struct folder){id}, &watcher->folders, compare_ids);
    return found ? *found : NULL;
}

static void forget_folder(struct watcher *watcher, int id) {
    AUTO_FREE struct folder *folder = find_folder(watcher, id);
    if (folder) tdelete(folder, &watcher->folders, compare_ids);
}

/* Returns inotify's id, or -1 with errno. */
static int watch_folder(struct watcher *watcher, const char *path) {
    /* gVisor would let anyone watch. */
    int id = access(path, R_OK) < 0 ? -1 : inotify_add_watch(watcher->fd, path, EVENTS | IN_ONLYDIR);
    if (id < 0) return -1;
    forget_folder(watcher, id);
    size_t size = strlen(path) + 1;
    AUTO_FREE struct folder *folder = malloc(sizeof *folder + size);
    if (!folder) return -1;
    folder->id = id;
    memcpy(folder->path, path, size);
    return tsearch(folder, &watcher->folders, compare_ids) ? TAKE(folder)->id : -1;
}

static int emit_change(const struct watcher *watcher, enum change_kind kind, const char *path,
                       struct error *err) {
    const char *relative = path + strlen(watcher->work->path);
    struct change change = {.kind = kind, .path = relative + strspn(relative, "/")};
    /* Whatever has the name of something that has gone is another file. */
    bool has_gone = kind == CHANGE_REMOVED || kind == CHANGE_RENAMED;
    struct stat status;
    if (watcher->work->start->describe && !has_gone && lstat(path, &status) == 0)
        change.entry = entry_describe(watcher->work, path, &status);
    return work_emit(watcher->work, &(struct record){RECORD_CHANGE, .change = change}, err);
}

/* Things can appear in a new folder before it is watched, so what it holds by then is reported as well. */
static int watch_tree(struct watcher *watcher, const char *path, bool is_new, struct error *err) {
    AUTO(walk_close) struct walk walk;
    if (walk_open(&walk, path) < 0) return 0; /* it has gone again */
    while (walk_next(&walk)) {
        if (walk.descend && watch_folder(watcher, walk.path) < 0 && (errno == ENOSPC || errno == ENOMEM))
            return error_set(err, ENOSPC, "watch %s: too many folders for fs.inotify.max_user_watches", path);
        if (is_new && walk.depth > 0 && !walk.error &&
            emit_change(watcher, CHANGE_CREATED, walk.path, err) < 0)
            return -1;
    }
    return 0;
}

static void unwatch_if_moved(const void *node, VISIT visit, void *context) {
    const struct watcher *watcher = context;
    const struct folder *folder = *(const struct folder *const *)node;
    if ((visit != postorder && visit != leaf) || !text_starts_with(folder->path, watcher->moved)) return;
    char next = folder->path[strlen(watcher->moved)];
    if (next == '\0' || next == '/') inotify_rm_watch(watcher->fd, folder->id);
}

static int handle_event(struct watcher *watcher, const struct inotify_event *event, struct error *err) {
    const char *root = watcher->work->path;
    if (event->mask & IN_Q_OVERFLOW)
        return error_set(err, EOVERFLOW,
                         "changes in %s came faster than they were read; list it and watch again", root);
    if (event->mask & (IN_IGNORED | IN_MOVE_SELF) && event->wd == watcher->root_id)
        return error_set(err, ENOENT, "the watched folder %s is gone", root);
    if (event->mask & IN_IGNORED) forget_folder(watcher, event->wd);

    char path[PATH_MAX + NAME_MAX + 1];
    const struct folder *folder = find_folder(watcher, event->wd);
    if (!folder || event->len == 0 || text_format(path, sizeof path, "%s/%s", folder->path, event->name) < 0)
        return 0;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (event->mask & kinds[i].mask && emit_change(watcher, kinds[i].kind, path, err) < 0) return -1;

    if (!(event->mask & IN_ISDIR) || !watcher->work->start->recursive) return 0;
    if (event->mask & IN_MOVED_FROM) {
        watcher->moved = path;
        twalk_r(watcher->folders, unwatch_if_moved, watcher);
        watcher->moved = NULL;
    }
    return event->mask & (IN_CREATE | IN_MOVED_TO) ? watch_tree(watcher, path, event->mask & IN_CREATE, err)
                                                   : 0;
}

int work_watch(struct work *work, struct error *err) {
    struct watcher watcher = {.work = work, .fd = inotify_init1(IN_CLOEXEC)};
    watcher.root_id = watcher.fd < 0 ? -1 : watch_folder(&watcher, work->path);
    if (watcher.root_id < 0) return error_errno(err, "watch %s", work->path);
    if (work->start->recursive && watch_tree(&watcher, work->path, false, err) < 0) return -1;
    child_report_ready();

    for (;;) {
        _Alignas(struct inotify_event) char events[16 * KIB];
        ssize_t len = read(watcher.fd, events, sizeof events);
        if (len < 0) return error_errno(err, "watch %s", work->path);
        for (const char *at = events; at < events + len;) {
            const struct inotify_event *event = (const struct inotify_event *)at;
            if (handle_event(&watcher, event, err) < 0) return -1;
            at += sizeof *event + event->len;
        }
        if (work_flush(work, err) < 0) return -1;
    }
}
