#include "host/cli/map/fingerprint.h"

#include "host/cli/map/same_file.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include "protocol/base/walk.h"
#include <inttypes.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static uint64_t add_bytes(uint64_t digest, struct bytes bytes) {
    return XXH3_64bits_withSeed(bytes.data, bytes.len, digest);
}

static uint64_t add_text(uint64_t digest, const char *text) {
    return add_bytes(digest + 1, (struct bytes){(const uint8_t *)text, text ? strlen(text) : 0});
}

static uint64_t add_texts(uint64_t digest, const char *const *texts) {
    for (; texts && *texts; texts++) digest = add_text(digest, *texts);
    return digest;
}

uint64_t fingerprint_bytes(struct bytes bytes) {
    return add_bytes(0, bytes);
}

/* ---- What is put ---- */

static int add_file(uint64_t *digest, const char *path, struct error *err) {
    AUTO_FCLOSE FILE *file = fopen(path, "re");
    uint8_t chunk[64 * KIB];
    for (size_t len; file && (len = fread(chunk, 1, sizeof chunk, file)) > 0;)
        *digest = add_bytes(*digest, (struct bytes){chunk, len});
    return !file || ferror(file) ? error_errno(err, "read %s", path) : 0;
}

/* With `--put .:work`, what the map itself writes is among what is put. */
static bool is_written_by_map(const struct walk *walk, const struct task *task, const char *journal_path) {
    if (task->artifacts && strcmp(walk->path, task->artifacts) == 0) return true;
    const char *suffix =
        text_starts_with(walk->path, journal_path) ? walk->path + strlen(journal_path) : NULL;
    if (suffix && (!*suffix || strcmp(suffix, "-wal") == 0)) return true;
    return file_is_open_as(&walk->status, STDOUT_FILENO) || file_is_open_as(&walk->status, STDERR_FILENO);
}

static int add_put(uint64_t *digest, const struct planned_copy *put, const struct task *task,
                   const char *journal_path, struct error *err) {
    *digest = add_text(*digest, put->guest_path);
    AUTO(walk_close) struct walk walk;
    if (walk_open(&walk, put->host_path) < 0) return error_errno(err, "read %s", put->host_path);
    while (walk_next(&walk)) {
        if (is_written_by_map(&walk, task, journal_path)) {
            walk.descend = false;
        } else if (!S_ISDIR(walk.status.st_mode)) {
            char target[PATH_MAX] = "";
            bool is_link = readlink(walk.path, target, sizeof target - 1) > 0;
            *digest =
                add_text(add_text(*digest, walk.path + strlen(put->host_path)), is_link ? target : NULL);
            if (S_ISREG(walk.status.st_mode) && add_file(digest, walk.path, err) < 0) return -1;
        }
    }
    return 0;
}

/* ---- The task ---- */

static uint64_t digest_mounts(const struct mount_choices *mounts) {
    uint64_t digest = 0;
    for (size_t i = 0; i < mounts->count; i++)
        digest = add_text(add_text(digest, mounts->list[i].volume), mounts->list[i].path);
    return digest;
}

static json_t *part(uint64_t digest) {
    return json_sprintf("%016" PRIx64, digest);
}

json_t *fingerprint_task(const struct task *task, const char *journal_path, struct error *err) {
    uint64_t puts = 0;
    for (size_t i = 0; i < task->puts.count; i++)
        if (add_put(&puts, &task->puts.copies[i], task, journal_path, err) < 0) return NULL;

    const struct settings *settings = task->settings;
    const struct kiln_sandbox_options *sandbox = &settings->sandbox;
    const struct member parts[] = {
        {"the command", part(add_texts(0, task->argv))},
        {"the function",
         part(add_bytes(add_text(0, task->function_name), buffer_bytes(&task->function_source)))},
        {"--image", part(add_text(0, kiln_image_name(sandbox->image)))},
        {"--snapshot", part(add_text(0, sandbox->snapshot))},
        {"--rootfs", part(add_text(0, sandbox->rootfs))},
        {"--env", part(add_texts(0, settings->env.items))},
        {"--workdir", part(add_text(0, settings->job.workdir))},
        {"--user", part(add_text(0, settings->job.user))},
        {"what is --put", part(puts)},
        {"--get", part(add_texts(0, settings->gets.items))},
        {"--artifacts", part(add_text(0, task->artifacts))},
        {"--with-settings", part(settings->map.with_settings)},
    };
    json_t *object = value_of_members(parts, COUNT_OF(parts));
    /* Only if there are any, as journals from before there were volumes have no such part. */
    if (object && settings->mounts.count &&
        json_object_set_new(object, "--volume", part(digest_mounts(&settings->mounts))) < 0)
        json_decref(TAKE(object));
    if (!object) *err = NO_MEMORY;
    return object;
}

const char *fingerprint_find_change(const json_t *earlier, json_t *now) {
    const char *name;
    json_t *digest;
    json_object_foreach(now, name, digest) {
        if (!json_equal(digest, json_object_get(earlier, name))) return name;
    }
    return json_object_get(earlier, "--volume") && !json_object_get(now, "--volume") ? "--volume" : NULL;
}
