#include "protocol/base/walk.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

/* A folder that is being gone through. */
struct level {
    struct level *up;
    struct dirent **names;
    int count, next;
    size_t path_len, depth;
};

int walk_open(struct walk *walk, const char *path) {
    *walk = (struct walk){0};
    return text_format(walk->path, sizeof walk->path, "%s", path) < 0 ? -1 : stat(path, &walk->status);
}

static int is_child(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int compare_names(const struct dirent **left, const struct dirent **right) {
    return strcmp((*left)->d_name, (*right)->d_name);
}

static int enter(struct walk *walk) {
    AUTO_FREE struct level *level = malloc(sizeof *level);
    if (!level) return -1;
    size_t len = strlen(walk->path);
    *level =
        (struct level){walk->level, .path_len = len - (walk->path[len - 1] == '/'), .depth = walk->depth + 1};
    level->count = scandir(walk->path, &level->names, is_child, compare_names);
    if (level->count < 0) return -1;
    walk->level = TAKE(level);
    return 0;
}

static void leave(struct walk *walk) {
    AUTO_FREE struct level *level = walk->level;
    walk->level = level->up;
    for (int i = 0; i < level->count; i++) free(level->names[i]);
    free(level->names);
}

static int step_to_next_name(struct walk *walk) {
    struct level *level = walk->level;
    const char *name = level->names[level->next++]->d_name;
    walk->depth = level->depth;
    if (text_format(walk->path + level->path_len, sizeof walk->path - level->path_len, "/%s", name) < 0)
        return -1;
    return lstat(walk->path, &walk->status);
}

bool walk_next(struct walk *walk) {
    int status = walk->descend ? enter(walk) : 0;
    if (status == 0 && walk->has_begun) {
        while (walk->level && walk->level->next == walk->level->count) leave(walk);
        if (!walk->level) return walk->descend = false;
        status = step_to_next_name(walk);
    }
    walk->has_begun = true;
    walk->error = status < 0 ? errno : 0;
    walk->descend = status == 0 && S_ISDIR(walk->status.st_mode);
    return true;
}

void walk_close(struct walk *walk) {
    while (walk->level) leave(walk);
}
