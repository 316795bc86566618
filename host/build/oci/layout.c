#include "host/build/oci/layout.h"

#include "host/build/oci/image.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"

#define BLOBS "blobs/sha256/"

/* `names` has an array of names for each image. Returns the index of the one that is wanted. */
static int choose(const struct stage *stage, const json_t *names, struct error *err) {
    const char *wanted = text_or_null(stage->build->task, "target");
    char known[sizeof err->remedy - 32] = "";
    if (json_array_size(names) == 0) return error_set(err, EBADMSG, "it lists no image");
    if (!wanted && json_array_size(names) == 1) return 0;
    for (size_t i = 0; i < json_array_size(names); i++) {
        for (size_t j = 0; j < json_array_size(json_array_get(names, i)); j++) {
            const char *name = OR_DEFAULT(json_string_value(json_array_get(json_array_get(names, i), j)), "");
            if (wanted && strcmp(name, wanted) == 0) return (int)i;
            snprintf(known + strlen(known), sizeof known - strlen(known), " %s", name);
        }
    }
    if (wanted)
        error_format(err, ENOENT, "it has no image \"%.200s\"", wanted);
    else
        error_format(err, EINVAL, "it has several images");
    return error_remedy(err, "give --target one of:%s", known);
}

/* ---- OCI ---- */

struct layout {
    struct blobs blobs;
    const struct bundle *bundle;
};

static int open_blob(struct blobs *blobs, const struct digest *digest, uint64_t size_bytes, bool is_manifest,
                     struct error *err) {
    (void)size_bytes, (void)is_manifest;
    char path[sizeof BLOBS + DIGEST_DIGITS];
    snprintf(path, sizeof path, BLOBS "%s", digest->hex);
    return bundle_open_file(CONTAINER_OF(blobs, struct layout, blobs)->bundle, path, err);
}

/* An index whose entries have no names is of one image, for several platforms. */
int stage_from_layout(struct stage *stage, const struct bundle *bundle, struct error *err) {
    struct layout layout = {{open_blob}, bundle};
    json_auto_t *index = bundle_read(bundle, "index.json", err), *names = json_array();
    json_t *listed = json_object_get(index, "manifests"), *each;
    bool has_names = false;
    size_t i;
    if (!index) return -1;
    json_array_foreach(listed, i, each) {
        const char *name =
            text_or_null(json_object_get(each, "annotations"), "org.opencontainers.image.ref.name");
        has_names |= name != NULL;
        json_array_append_new(names, json_pack("[s*]", name));
    }
    int chosen = has_names ? choose(stage, names, err) : 0;
    if (chosen < 0) return -1;
    if (has_names)
        json_object_set_new(index, "manifests", json_pack("[O]", json_array_get(listed, (size_t)chosen)));
    return oci_load(stage, &layout.blobs, index, err);
}

/* ---- Docker ---- */

/* A layer's digest is in its name if it is compressed, and otherwise in the configuration. */
static int add_saved_layer(struct stage *stage, const struct bundle *bundle, const char *path,
                           const char *unpacked, struct error *err) {
    AUTO_CLOSE int fd = bundle_open_file(bundle, path, err);
    struct digest digest;
    if (fd < 0 || digest_of_file(fd, &digest, err) < 0) return -1;
    if (!strstr(path, digest.hex) && !strstr(unpacked, digest.hex))
        return error_set(err, EBADMSG, "its %.200s is damaged or has changed", path);
    return stage_add_layer(stage, &digest,
                           (struct layer_order){{pour_tarball, &(struct tarball){fd, path}}, true}, err);
}

/* Its name has its digest. */
static json_t *read_saved_config(const struct bundle *bundle, const char *path, struct error *err) {
    AUTO_CLOSE int fd = bundle_open_file(bundle, path, err);
    struct digest digest;
    if (fd < 0 || digest_of_file(fd, &digest, err) < 0) return NULL;
    if (strstr(path, digest.hex)) return object_in_file(fd, path, err);
    error_format(err, EBADMSG, "its %.200s is damaged or has changed", path);
    return NULL;
}

int stage_from_docker_save(struct stage *stage, const struct bundle *bundle, struct error *err) {
    AUTO_CLOSE int fd = bundle_open_file(bundle, DOCKER_SAVE_FILE, err);
    if (fd < 0) return -1;
    json_auto_t *images = document_in_file(fd, "its " DOCKER_SAVE_FILE, err), *names = json_array();
    if (!images) return -1;
    for (size_t i = 0; i < json_array_size(images); i++)
        json_array_append(names,
                          OR_DEFAULT(json_object_get(json_array_get(images, i), "RepoTags"), json_null()));
    int chosen = choose(stage, names, err);
    if (chosen < 0) return -1;

    const json_t *image = json_array_get(images, (size_t)chosen), *layers = json_object_get(image, "Layers");
    json_auto_t *config =
        read_saved_config(bundle, OR_DEFAULT(text_or_null(image, "Config"), "configuration"), err);
    const json_t *unpacked = json_object_get(json_object_get(config, "rootfs"), "diff_ids");
    if (!config || oci_configure(stage, config, err) < 0) return -1;
    if (!is_array_of_texts(layers) || json_array_size(layers) == 0)
        return error_set(err, EBADMSG, "it lists no layers");
    for (size_t i = 0; i < json_array_size(layers); i++)
        if (add_saved_layer(stage, bundle, json_string_value(json_array_get(layers, i)),
                            OR_DEFAULT(json_string_value(json_array_get(unpacked, i)), ""), err) < 0)
            return -1;
    return 0;
}
