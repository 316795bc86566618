#include "host/cli/mounts.h"

#include "host/cli/settings.h"
#include "protocol/base/cleanup.h"
#include <string.h>

static int refuse(const struct option_spec *spec, const char *cause, struct error *err) {
    error_format(err, EINVAL, "%s", cause);
    return error_remedy(err, "write --%s %s, as in data:/data", spec->name, spec->value_name);
}

static int store_mount(const struct option_spec *spec, const char *value, void *field, struct error *err) {
    struct mount_choices *choices = field;
    if (choices->count == KILN_MAX_MOUNTS)
        return error_set(err, EINVAL, "a sandbox may mount at most %d volumes", KILN_MAX_MOUNTS);
    if (strchr("/.~", value[0]) && value[0]) {
        error_format(err, EINVAL, "a volume has a name, and no folder of the host can be mounted");
        return error_remedy(err, "copy the folder in with --put, or see `kiln volume --help`");
    }
    AUTO_FREE char *text = strdup(value);
    if (!text) return error_no_memory(err);
    char *mode = text;
    const char *name = strsep(&mode, ":"), *path = strsep(&mode, ":");
    if (!name[0] || !path || !path[0]) return refuse(spec, "it does not name both a volume and a path", err);
    if (mode && strcmp(mode, "ro") != 0 && strcmp(mode, "rw") != 0)
        return refuse(spec, "only :ro or :rw may follow the path", err);

    uint64_t flags = mode && strcmp(mode, "ro") == 0 ? KILN_MOUNT_READ_ONLY : 0;
    choices->list[choices->count++] = (struct kiln_mount){TAKE(text), path, flags};
    CONTAINER_OF(choices, struct settings, mounts)->sandbox.mounts = choices->list;
    return 0;
}

static const struct option_spec specs[] = {
    {"volume", "NAME:PATH[:ro]", "mount a volume there, with :ro for reading only; repeatable",
     INTO(mounts, store_mount)},
    {0},
};

const struct option_group settings_mounts = {NULL, specs};

void mount_choices_free(struct mount_choices *choices) {
    while (choices->count) free((char *)choices->list[--choices->count].volume);
}

const char *mount_choices_written(const struct mount_choices *choices) {
    for (size_t i = 0; i < choices->count; i++)
        if (!(choices->list[i].flags & KILN_MOUNT_READ_ONLY)) return choices->list[i].volume;
    return NULL;
}
