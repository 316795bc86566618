/* Finds out what an import's source is, and makes a stage of it. */
#include "host/build/export.h"
#include "host/build/makers.h"
#include "host/build/oci/layout.h"
#include "host/build/oci/registry.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>

#define REGISTRY_SCHEME "docker://"

/* Returns 1, or 0 if it is of no kind that is known. */
static int from_bundle(struct stage *stage, const struct bundle *bundle, struct error *err) {
    if (bundle_has(bundle, EXPORT_FILE)) return stage_from_export(stage, bundle, err) ?: 1;
    if (bundle_has(bundle, DOCKER_SAVE_FILE)) return stage_from_docker_save(stage, bundle, err) ?: 1;
    return bundle_has(bundle, LAYOUT_FILE) ? stage_from_layout(stage, bundle, err) ?: 1 : 0;
}

static int from_folder(struct stage *stage, int fd, const char *path, struct error *err) {
    int is_known = from_bundle(stage, &(struct bundle){.folder_fd = fd}, err);
    if (is_known) return is_known < 0 ? error_wrap(err, "%s", path) : 0;
    error_format(err, EINVAL, "the folder %s is no OCI layout", path);
    return error_remedy(err, "give a root folder as a tar archive, and a Dockerfile's to `kiln image build`");
}

static int from_archive(struct stage *stage, const struct tarball *tarball, struct error *err) {
    AUTO(bundle_close) struct bundle bundle;
    struct digest identity;
    int is_known = bundle_unpack(&bundle, stage->build, tarball, err);
    if (is_known < 0) return -1;
    if (is_known && (is_known = from_bundle(stage, &bundle, err)))
        return is_known < 0 ? error_wrap(err, "%s", tarball->name) : 0;
    if (!is_tarball(tarball->fd)) return error_set(err, EINVAL, "%s is empty", tarball->name);
    if (digest_of_file(tarball->fd, &identity, err) < 0) return -1;
    return stage_add_layer(stage, &identity, (struct layer_order){.source = {pour_tarball, tarball}}, err);
}

/* A mistyped file's name is not sent to a registry. */
static bool looks_like_a_path(const char *source) {
    static const char *const endings[] = {".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".kiln", "/"};
    for (size_t i = 0, len = strlen(source); i < COUNT_OF(endings); i++)
        if (len >= strlen(endings[i]) && strcasecmp(source + len - strlen(endings[i]), endings[i]) == 0)
            return true;
    return strchr("/.~", source[0]);
}

int make_from_import(struct stage *stage, struct error *err) {
    const char *source = text_at(stage->build->task, "source");
    struct stat status;
    if (text_starts_with(source, REGISTRY_SCHEME))
        return stage_from_registry(stage, source + strlen(REGISTRY_SCHEME), err);
    AUTO_CLOSE int fd = open(source, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT && !looks_like_a_path(source))
        return stage_from_registry(stage, source, err);
    if (fd < 0 || fstat(fd, &status) < 0) return error_errno(err, "open %s", source);
    if (S_ISDIR(status.st_mode)) return from_folder(stage, fd, source, err);
    if (S_ISREG(status.st_mode)) return from_archive(stage, &(struct tarball){fd, source}, err);
    error_format(err, EINVAL, "%s is neither a file nor a folder", source);
    return error_remedy(err, "save it to a file first");
}
