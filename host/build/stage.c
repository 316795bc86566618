#include "host/build/stage.h"

#include "host/build/chamber.h"
#include "host/build/oci/registry.h"
#include "host/build/shelf.h"
#include "host/build/tell.h"
#include "host/disk/image.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>

int stage_open(struct stage *stage, struct build *build, struct error *err) {
    *stage = (struct stage){build, json_object(), .owed_folders = json_array(),
                            .skips_cache = flag_at(build->task, "no_cache")};
    return stage->settings && stage->owed_folders ? 0 : error_no_memory(err);
}

void stage_close(struct stage *stage) {
    json_decref(TAKE(stage->settings));
    json_decref(TAKE(stage->owed_folders));
}

/* ---- Settings ---- */

static const char *user_of(const struct stage *stage) {
    return text_at(stage->settings, "user");
}

int stage_set(struct stage *stage, const char *key, json_t *value, struct error *err) {
    if (!value) json_object_del(stage->settings, key);
    return value && json_object_set_new(stage->settings, key, value) < 0 ? error_no_memory(err) : 0;
}

json_t *stage_variables(const struct stage *stage) {
    json_t *variables = json_object(), *env = json_object_get(stage->settings, "env");
    for (size_t i = 0; i < json_array_size(env); i++) {
        const char *setting = json_string_value(json_array_get(env, i)), *equals = strchrnul(setting, '=');
        json_object_setn_new(variables, setting, (size_t)(equals - setting), json_string(equals + !!*equals));
    }
    return variables;
}

int stage_set_env(struct stage *stage, const char *name, const char *value, struct error *err) {
    if (!name[0] || strchr(name, '='))
        return error_set(err, EINVAL, "\"%.100s\" is no variable's name", name);
    json_auto_t *variables = stage_variables(stage), *env = json_array();
    json_t *each;
    if (json_object_set_new(variables, name, json_string(value)) < 0) return error_no_memory(err);
    json_object_foreach(variables, name, each) {
        if (json_array_append_new(env, json_sprintf("%s=%s", name, json_string_value(each))) < 0)
            return error_no_memory(err);
    }
    return stage_set(stage, "env", TAKE(env), err);
}

int stage_join_start(struct stage *stage, struct error *err) {
    json_t *start = json_array(), *entry = json_object_get(stage->settings, "entrypoint");
    /* [""] is a usual way to drop that of the base image. */
    if (json_array_size(entry) != 1 || json_string_length(json_array_get(entry, 0)))
        json_array_extend(start, entry);
    json_array_extend(start, json_object_get(stage->settings, "cmd"));
    return start ? stage_set(stage, "start", start, err) : error_no_memory(err);
}

/* With no working folder it stays relative, and starts at the user's home as jobs do. */
static int resolve(const struct stage *stage, const char *path, char whole[static PATH_MAX],
                   struct error *err) {
    const char *workdir = path[0] == '/' ? "" : text_at(stage->settings, "workdir");
    const char *joint = workdir[0] && workdir[strlen(workdir) - 1] != '/' ? "/" : "";
    return text_format(whole, PATH_MAX, "%s%s%s", workdir, joint, path) < 0 ? error_errno(err, "%.200s", path)
                                                                            : 0;
}

int stage_set_workdir(struct stage *stage, const char *path, struct error *err) {
    char whole[PATH_MAX];
    if (resolve(stage, path, whole, err) < 0) return -1;
    if (json_array_append_new(stage->owed_folders, json_pack("[s+ s]", whole, "/", user_of(stage))) < 0)
        return error_no_memory(err);
    return stage_set(stage, "workdir", json_string(whole), err);
}

/* ---- Layers ---- */

/* What follows depends on what a step made, and not on how, so a step that is run again invalidates only if
 * its result differs. */
static int push(struct stage *stage, int fd, const struct digest *content, struct error *err) {
    stage->state = digest_of_json(json_pack("[ss]", stage->state.hex, content->hex));
    json_array_clear(stage->owed_folders);
    return stack_add_file(&stage->stack, fd, err);
}

int stage_add_layer(struct stage *stage, const struct digest *identity, struct layer_order order,
                    struct error *err) {
    struct digest key = digest_of_json(json_pack("[ssb]", "layer", identity->hex, order.has_whiteouts));
    struct cached layer;
    if (!cache_find(stage->build, &key, &layer) &&
        cache_add(stage->build, &key, layer_pack, &order, &layer, err) < 0)
        return -1;
    return push(stage, layer.fd, &layer.digest, err);
}

static int pour_nothing(const void *data, struct sink *sink, struct error *err) {
    (void)data, (void)sink, (void)err;
    return 0;
}

/* A VM cannot do without a root. */
static int ensure_layer(struct stage *stage, struct error *err) {
    return stage->stack.count ? 0
                              : stage_add_layer(stage, &(struct digest){"empty"},
                                                (struct layer_order){.source.pour = pour_nothing}, err);
}

/* ---- Bases ---- */

int stage_from_stage(struct stage *stage, const struct stage *base, struct error *err) {
    stage->stack = base->stack;
    stage->state = base->state;
    return json_object_update(stage->settings, base->settings) < 0 ||
                   json_array_extend(stage->owed_folders, base->owed_folders) < 0
               ? error_no_memory(err)
               : 0;
}

int stage_from_files(struct stage *stage, json_t *settings, int root_fd, const struct digest *identity,
                     struct error *err) {
    if (json_object_update(stage->settings, settings) < 0) return error_no_memory(err);
    return push(stage, root_fd, identity, err);
}

int stage_from_folder(struct stage *stage, const char *parent, const char *name, struct error *err) {
    AUTO(image_close) struct image image;
    struct stat root;
    if (image_open(&image, parent, name, err) < 0) return -1;
    AUTO_CLOSE int fd = open(image.root, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &root) < 0) return error_errno(err, "open %s", image.root);
    /* Images are replaced, and never changed, so there is no need to read it. */
    struct digest identity =
        digest_of_json(json_pack("[IIII]", (json_int_t)root.st_ino, (json_int_t)root.st_size,
                                 (json_int_t)root.st_mtim.tv_sec, (json_int_t)root.st_mtim.tv_nsec));
    return stage_from_files(stage, image.manifest, take_fd(&fd), &identity, err) < 0
               ? error_wrap(err, "%s", name)
               : 0;
}

int stage_from_name(struct stage *stage, const char *name, struct error *err) {
    kiln_broker *broker = stage->build->broker;
    const char *own = kiln_image_name(name), *images = kiln_broker_images(broker);
    kiln_error cause;
    if (strcmp(name, "scratch") == 0)
        return ensure_layer(stage, err) < 0 ? -1 : stage_set(stage, "workdir", json_string("/"), err);
    if (!shelf_has(images, own) && !shelf_has_recipe(stage->build, own))
        return stage_from_registry(stage, name, err);
    if (!shelf_has(images, own))
        tell_note("building the image %s, which takes some minutes and is done once", own);
    if (kiln_image_prepare(broker, own, -1, &cause) < 0) return error_from_kiln(err, &cause);
    return stage_from_folder(stage, images, own, err);
}

/* ---- Steps ---- */

/* Takes the description of the step. */
static struct digest key_of(const struct stage *stage, json_t *step) {
    return digest_of_json(json_pack("[sOo]", stage->state.hex, stage->owed_folders, step));
}

/* Returns 1 if the cache has the step's layer, which is then added. */
static int recall(struct stage *stage, const struct digest *key, struct error *err) {
    struct cached layer;
    if (stage->skips_cache || !cache_find(stage->build, key, &layer)) return 0;
    return push(stage, layer.fd, &layer.digest, err) < 0 ? -1 : 1;
}

static int enter(struct chamber *chamber, const struct stage *stage, struct error *err) {
    if (chamber_open(chamber, stage->build, &stage->stack, err) < 0) return -1;
    for (size_t i = 0; i < json_array_size(stage->owed_folders); i++) {
        struct place folder = {0};
        json_unpack(json_array_get(stage->owed_folders, i), "[ss]", &folder.destination, &folder.owner);
        folder.user = folder.owner;
        if (chamber_place(chamber, &folder, NULL, NULL, err) < 0)
            return error_wrap(err, "make the working folder");
    }
    return 0;
}

static int harvest(struct stage *stage, struct chamber *chamber, const struct digest *key,
                   struct error *err) {
    struct layer_order order = {.source = {pour_changes, chamber}};
    struct cached layer;
    return cache_add(stage->build, key, layer_pack, &order, &layer, err) < 0
               ? -1
               : push(stage, layer.fd, &layer.digest, err);
}

static int tell_if_recalled(int is_recalled) {
    if (is_recalled > 0) tell_cached();
    return MIN(is_recalled, 0);
}

int stage_run(struct stage *stage, json_t *argv, json_t *more_env, const char *user, struct error *err) {
    json_auto_t *env = json_array();
    json_array_extend(env, json_object_get(stage->settings, "env"));
    json_array_extend(env, more_env);
    AUTO_FREE const char **arguments = texts_of(argv), **settings = texts_of(env);
    if (!env || !arguments || !settings) return error_no_memory(err);
    struct kiln_job_options job = {.argv = arguments,
                                   .env = settings,
                                   .workdir = text_or_null(stage->settings, "workdir"),
                                   .user = OR_DEFAULT(user, user_of(stage))};
    struct digest key = key_of(stage, json_pack("[sOOs?s]", "run", argv, env, job.workdir, job.user));
    int is_recalled = recall(stage, &key, err);
    if (is_recalled) return tell_if_recalled(is_recalled);

    AUTO(chamber_close) struct chamber chamber;
    if (enter(&chamber, stage, err) < 0 || chamber_run(&chamber, job, err) < 0) return -1;
    return harvest(stage, &chamber, &key, err);
}

static struct digest key_of_copy(const struct stage *stage, const struct place *place,
                                 const struct digest *files) {
    return key_of(stage, json_pack("[sssss?bi]", "copy", files->hex, place->destination, place->user,
                                   place->owner, place->sets_mode, (int)place->mode));
}

int stage_copy(struct stage *stage, struct place place, struct source source, struct error *err) {
    char destination[PATH_MAX];
    AUTO(fingerprint_free) struct fingerprint print = fingerprint_before(NULL);
    if (resolve(stage, place.destination, destination, err) < 0 ||
        source.pour(source.data, &print.sink, err) < 0)
        return -1;
    place.destination = destination;
    place.user = user_of(stage);
    struct digest files = digester_finish(&print.digester), key = key_of_copy(stage, &place, &files);
    int is_recalled = recall(stage, &key, err);
    if (is_recalled) return tell_if_recalled(is_recalled);

    /* The files may have changed since they were read. */
    AUTO(chamber_close) struct chamber chamber;
    if (enter(&chamber, stage, err) < 0 || chamber_place(&chamber, &place, &source, &files, err) < 0)
        return -1;
    key = key_of_copy(stage, &place, &files);
    return harvest(stage, &chamber, &key, err);
}

int stage_settle(struct stage *stage, struct error *err) {
    if (json_array_size(stage->owed_folders) == 0) return 0;
    struct digest key = key_of(stage, json_string("settle"));
    int is_recalled = recall(stage, &key, err);
    if (is_recalled) return MIN(is_recalled, 0);
    AUTO(chamber_close) struct chamber chamber;
    return enter(&chamber, stage, err) < 0 ? -1 : harvest(stage, &chamber, &key, err);
}

struct gathering {
    const struct stage *stage;
    const json_t *patterns;
    struct encoder encoder;
    int fd;
};

static int write_gathered(struct encoder *encoder, struct bytes bytes, struct error *err) {
    int fd = CONTAINER_OF(encoder, struct gathering, encoder)->fd;
    return write_all(fd, bytes.data, bytes.len) < 0 ? error_errno(err, "add to the layer cache") : 0;
}

static int gather(int fd, void *data, struct error *err) {
    struct gathering *gathering = data;
    AUTO(chamber_close) struct chamber chamber;
    gathering->fd = fd;
    if (enter(&chamber, gathering->stage, err) < 0) return -1;
    for (size_t i = 0; i < json_array_size(gathering->patterns); i++) {
        const char *given = json_string_value(json_array_get(gathering->patterns, i));
        json_auto_t *pattern = json_sprintf("%s%s", given[0] == '/' ? "" : "/", given);
        if (chamber_gather(&chamber, json_string_value(pattern), &gathering->encoder.sink, err) < 0)
            return -1;
    }
    return encoder_finish(&gathering->encoder, err);
}

int stage_gather(struct stage *stage, json_t *patterns, struct error *err) {
    struct digest key = key_of(stage, json_pack("[sO]", "gather", patterns));
    struct gathering gathering = {stage, patterns, .encoder = encoder_to(write_gathered)};
    struct cached records;
    int status = cache_find(stage->build, &key, &records)
                     ? 0
                     : cache_add(stage->build, &key, gather, &gathering, &records, err);
    encoder_free(&gathering.encoder);
    return status < 0 ? -1 : records.fd;
}
