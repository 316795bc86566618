#include "host/service/volumes/catalogue.h"

#include "host/disk/members.h"
#include "host/service/service.h"
#include "host/store/values.h"

static json_t *value_of_holders(const struct kiln_holder *holder) {
    json_auto_t *holders = json_array();
    for (; holder->sandbox_id; holder++)
        if (json_array_append_new(
                holders, json_pack("{so sb sb sb}", "sandbox", value_of_text(holder->sandbox_id), "read_only",
                                   (holder->flags & KILN_MOUNT_READ_ONLY) != 0, "paused", holder->is_paused,
                                   "yields", (holder->flags & KILN_MOUNT_YIELDS) != 0)) < 0)
            return NULL;
    return json_incref(holders);
}

json_t *value_of_volume(const struct kiln_volume *volume) {
    const struct member members[] = {
        {"name", value_of_text(volume->name)},
        {"id", value_of_text(volume->id)},
        {"created", value_of_time(volume->created_s * 1000)},
        {"size_bytes", value_of_count(volume->size_bytes)},
        {"stored_bytes", value_of_count(volume->stored_bytes)},
        {"holders", value_of_holders(volume->holders)},
        {"error", value_of_error(volume->error)},
    };
    return value_of_members(members, COUNT_OF(members));
}

static json_t *value_of_mount(const struct kiln_mount *mount) {
    return json_pack("{so so sb}", "name", value_of_text(mount->volume), "path", value_of_text(mount->path),
                     "read_only", (mount->flags & KILN_MOUNT_READ_ONLY) != 0);
}

json_t *value_of_mounts(const struct kiln_mount *mounts) {
    json_auto_t *list = json_array();
    for (; mounts->volume; mounts++)
        if (json_array_append_new(list, value_of_mount(mounts)) < 0) return NULL;
    return json_incref(list);
}

void mounts_from_value(struct kiln_mount list[static KILN_MAX_MOUNTS + 1], const json_t *mounts) {
    size_t count = MIN(json_array_size(mounts), KILN_MAX_MOUNTS);
    for (size_t i = 0; i < count; i++) {
        const json_t *mount = json_array_get(mounts, i);
        list[i] = (struct kiln_mount){text_or_null(mount, "name"), text_or_null(mount, "path"),
                                      flag_at(mount, "read_only") ? KILN_MOUNT_READ_ONLY : 0};
    }
    list[count] = (struct kiln_mount){0};
}

struct finding {
    json_t *volume;
    char *secret;
};

static void on_found(const struct kiln_volume *volume, void *data) {
    struct finding *finding = data;
    finding->volume = value_of_volume(volume);
    if (finding->secret) snprintf(finding->secret, VOLUME_SECRET_BYTES + 1, "%s", volume->secret);
}

json_t *volume_find(kiln_broker *broker, const char *owner, const char *name, char *secret,
                    struct error *err) {
    struct finding finding = {0};
    struct kiln_volume_options options = {sizeof options, name, owner, .on_volume = on_found, &finding};
    kiln_error cause;
    finding.secret = secret;
    *err = NO_MEMORY;
    if (kiln_volume_list(broker, &options, &cause) < 0) error_import(err, &cause);
    return finding.volume;
}

const json_t *volume_find_rival(const json_t *volume, bool writes) {
    const json_t *holders = json_object_get(volume, "holders");
    for (size_t i = 0; i < json_array_size(holders); i++) {
        const json_t *holder = json_array_get(holders, i);
        if (json_is_false(json_object_get(holder, "yields")) &&
            (writes || json_is_false(json_object_get(holder, "read_only"))))
            return holder;
    }
    return NULL;
}
