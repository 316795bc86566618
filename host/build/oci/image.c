#include "host/build/oci/image.h"

#include "host/build/roster.h"
#include "host/build/tarball.h"
#include "host/build/tell.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"

#define MAX_NESTED_INDEXES 4

static bool has_text(const json_t *object, const char *key, const char *text) {
    return strcmp(OR_DEFAULT(text_or_null(object, key), text), text) == 0;
}

/* One that names no platform suits any. */
static bool suits(const json_t *platform) {
    return has_text(platform, "os", "linux") && has_text(platform, "architecture", "amd64");
}

/* ---- The configuration ---- */

/* The arguments that a health check's "Test" comes to, or NULL for none. */
static json_t *readiness_of(const json_t *test) {
    const char *kind = OR_DEFAULT(json_string_value(json_array_get(test, 0)), "");
    if (!is_array_of_texts(test) || json_array_size(test) < 2) return NULL;
    if (strcmp(kind, "CMD-SHELL") == 0) return json_pack("[ssO]", "/bin/sh", "-c", json_array_get(test, 1));
    json_t *argv = strcmp(kind, "CMD") == 0 ? json_deep_copy(test) : NULL;
    json_array_remove(argv, 0);
    return argv;
}

static int pour_folder(const void *path, struct sink *sink, struct error *err) {
    return sink->begin(sink, &(struct member){path, MEMBER_FOLDER, .mode = 0755}, err);
}

/* Docker makes it if it is missing. As the lowest layer, it yields to whatever the image has there. */
static int take_workdir(struct stage *stage, const char *given, struct error *err) {
    char path[PATH_MAX];
    if (path_tidy(path, given + strspn(given, "/"), err) < 0) return error_wrap(err, "its working folder");
    struct digest identity = digest_of_json(json_pack("[ss]", "folder", path));
    if (path[0] &&
        stage_add_layer(stage, &identity, (struct layer_order){.source = {pour_folder, path}}, err) < 0)
        return -1;
    return stage_set(stage, "workdir", json_sprintf("/%s", path), err);
}

int oci_configure(struct stage *stage, const json_t *config, struct error *err) {
    static const char *const lists[][2] = {{"Entrypoint", "entrypoint"}, {"Cmd", "cmd"}, {"Shell", "shell"}};
    const json_t *given = json_object_get(config, "config"), *env = json_object_get(given, "Env");
    const char *user = text_at(given, "User"), *workdir = text_at(given, "WorkingDir");
    if (!suits(config))
        return error_set(err, ENOTSUP, "it is for %.40s on %.40s, and kiln runs Linux on amd64",
                         OR_DEFAULT(text_or_null(config, "os"), "linux"),
                         OR_DEFAULT(text_or_null(config, "architecture"), "amd64"));
    if (json_array_size(json_object_get(given, "OnBuild"))) tell_note("its ONBUILD instructions are not run");
    for (size_t i = 0; i < json_array_size(env); i++) {
        const char *setting = OR_DEFAULT(json_string_value(json_array_get(env, i)), ""),
                   *equals = strchr(setting, '=');
        AUTO_FREE char *name =
            equals && equals > setting ? strndup(setting, (size_t)(equals - setting)) : NULL;
        if (name && stage_set_env(stage, name, equals + 1, err) < 0) return -1;
    }
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        json_t *list = json_object_get(given, lists[i][0]);
        if (is_array_of_texts(list) && stage_set(stage, lists[i][1], json_incref(list), err) < 0) return -1;
    }
    if (stage_set(stage, "user", user[0] ? json_string(user) : NULL, err) < 0 ||
        take_workdir(stage, workdir, err) < 0 ||
        stage_set(stage, "ready",
                  readiness_of(json_object_get(json_object_get(given, "Healthcheck"), "Test")), err) < 0)
        return -1;
    return stage_join_start(stage, err);
}

/* ---- Blobs ---- */

struct blob {
    struct blobs *blobs;
    struct digest digest;
    uint64_t size_bytes;
    bool is_manifest;
    char name[48];
    int fd; /* once it has been opened and checked */
};

static int blob_find(struct blob *blob, const json_t *descriptor, struct error *err) {
    blob->size_bytes = count_at(descriptor, "size");
    return digest_parse(&blob->digest, text_or_null(descriptor, "digest"), err);
}

static int blob_open(struct blob *blob, struct error *err) {
    if (blob->fd >= 0) return 0;
    AUTO_CLOSE int fd =
        blob->blobs->open(blob->blobs, &blob->digest, blob->size_bytes, blob->is_manifest, err);
    if (fd < 0 || digest_check(fd, &blob->digest, blob->name, err) < 0) return -1;
    blob->fd = take_fd(&fd);
    return 0;
}

static void blob_close(struct blob *blob) {
    close_fd(&blob->fd);
}

static int copy_blob(int fd, void *data, struct error *err) {
    struct blob *blob = data;
    if (blob->size_bytes > MAX_DOCUMENT_BYTES) return error_set(err, EFBIG, "%s is too large", blob->name);
    if (blob_open(blob, err) < 0) return -1;
    return lseek(blob->fd, 0, SEEK_SET) < 0 || copy_all(blob->fd, fd) < 0
               ? error_errno(err, "keep %s", blob->name)
               : 0;
}

static json_t *read_document(struct stage *stage, struct blobs *blobs, const json_t *descriptor,
                             bool is_manifest, struct error *err) {
    AUTO(blob_close) struct blob blob = {blobs, .is_manifest = is_manifest, .fd = -1};
    struct cached cached;
    snprintf(blob.name, sizeof blob.name, is_manifest ? "its manifest" : "its configuration");
    if (blob_find(&blob, descriptor, err) < 0) return NULL;
    struct digest key = digest_of_json(json_pack("[ss]", "blob", blob.digest.hex));
    if (!cache_find(stage->build, &key, &cached) &&
        cache_add(stage->build, &key, copy_blob, &blob, &cached, err) < 0)
        return NULL;
    AUTO_CLOSE int fd = cached.fd;
    return object_in_file(fd, blob.name, err);
}

static int pour_blob(const void *data, struct sink *sink, struct error *err) {
    struct blob *blob = (struct blob *)data;
    if (blob->fd < 0) tell_note("fetching %s, %.1f MiB", blob->name, (double)blob->size_bytes / MIB);
    return blob_open(blob, err) < 0 ? -1 : pour_tarball(&(struct tarball){blob->fd, blob->name}, sink, err);
}

/* ---- Manifests ---- */

static int load_manifest(struct stage *stage, struct blobs *blobs, const json_t *manifest,
                         struct error *err) {
    const json_t *layers = json_object_get(manifest, "layers");
    size_t count = json_array_size(layers);
    if (count == 0 || count > STACK_MAX_LAYERS)
        return error_set(err, ENOTSUP,
                         "its manifest lists %zu layers, and kiln takes 1 to %d in version 2 of that format",
                         count, STACK_MAX_LAYERS);
    json_auto_t *config = read_document(stage, blobs, json_object_get(manifest, "config"), false, err);
    if (!config || oci_configure(stage, config, err) < 0) return -1;
    for (size_t i = 0; i < count; i++) {
        AUTO(blob_close) struct blob blob = {blobs, .fd = -1};
        snprintf(blob.name, sizeof blob.name, "layer %zu of %zu", i + 1, count);
        if (blob_find(&blob, json_array_get(layers, i), err) < 0) return -1;
        if (blob.size_bytes > MAX_UNPACKED_BYTES) return error_set(err, EFBIG, "%s is too large", blob.name);
        if (stage_add_layer(stage, &blob.digest, (struct layer_order){{pour_blob, &blob}, true}, err) < 0)
            return -1;
    }
    return 0;
}

static json_t *choose_manifest(const json_t *listed) {
    for (size_t i = 0; i < json_array_size(listed); i++)
        if (suits(json_object_get(json_array_get(listed, i), "platform"))) return json_array_get(listed, i);
    return NULL;
}

int oci_load(struct stage *stage, struct blobs *blobs, json_t *document, struct error *err) {
    json_auto_t *current = json_incref(document);
    for (int depth = 0; json_object_get(current, "manifests"); depth++) {
        json_auto_t *index = TAKE(current);
        const json_t *chosen = choose_manifest(json_object_get(index, "manifests"));
        if (!chosen || depth == MAX_NESTED_INDEXES)
            return error_set(err, ENOTSUP, "it has no image for Linux on amd64");
        if (!(current = read_document(stage, blobs, chosen, true, err))) return -1;
    }
    return load_manifest(stage, blobs, current, err);
}
