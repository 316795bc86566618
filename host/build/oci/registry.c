#include "host/build/oci/registry.h"

#include "host/build/oci/image.h"
#include "host/build/oci/login.h"
#include "protocol/base/cleanup.h"

#define DEFAULT_REGISTRY_HOST "registry-1." DEFAULT_REGISTRY
#define MANIFEST_TYPES                                                                      \
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, " \
    "application/vnd.docker.distribution.manifest.list.v2+json, "                           \
    "application/vnd.docker.distribution.manifest.v2+json"

struct pull {
    struct blobs blobs;
    struct build *build;
    struct reference reference;
    bool is_plain, may_be_plain;
    char *authorization;
};

static void pull_close(struct pull *pull) {
    free(pull->authorization);
}

/* Whoever runs a build on their own machine may name any registry. A server's clients may not. */
static bool obeys_rules(const struct build *build) {
    return build->network.ceiling || json_object_get(build->task, "template");
}

static int try_once(struct pull *pull, struct download *request, char url[static MAX_URL_BYTES],
                    const char *path, struct error *err) {
    const struct reference *reference = &pull->reference;
    bool is_default = strcmp(reference->registry, DEFAULT_REGISTRY) == 0;
    snprintf(url, MAX_URL_BYTES, "%s://%s/v2/%s/%s", pull->is_plain ? "http" : "https",
             is_default ? DEFAULT_REGISTRY_HOST : reference->registry, reference->repository, path);
    request->authorization = pull->authorization;
    return download(pull->build, request, err);
}

static int explain(const struct download *request, struct error *err) {
    if (request->status == 401 || request->status == 403) return login_explain_refusal(err);
    json_auto_t *reply = object_in_file(request->fd, "", err);
    const char *words = text_or_null(json_array_get(json_object_get(reply, "errors"), 0), "message");
    error_format(err, request->status == 404 ? ENOENT : EIO, "the registry answers %d%s%.300s",
                 request->status, words ? ": " : "", OR_DEFAULT(words, ""));
    return error_remedy(err, "%s", request->status == 404 ? "check the name and the tag" : "try again later");
}

/* A token may run out at any time. */
static int get(struct pull *pull, const char *path, struct download request, struct error *err) {
    char url[MAX_URL_BYTES];
    request.url = url;
    request.obeys_rules = obeys_rules(pull->build);
    if (try_once(pull, &request, url, path, err) < 0) {
        struct error secure = *err;
        if (!pull->may_be_plain || err->code == EACCES || err->code == ECANCELED) return -1;
        pull->is_plain = true;
        if (try_once(pull, &request, url, path, err) < 0 || request.status == 400)
            return ERROR_RESULT(*err = secure);
    }
    pull->may_be_plain = false;
    if (request.status == 401) {
        free(pull->authorization);
        if (!(pull->authorization = login_answer(pull->build, &pull->reference, &request, err)) ||
            try_once(pull, &request, url, path, err) < 0)
            return -1;
    }
    return request.status == 200 ? 0 : explain(&request, err);
}

static int open_blob(struct blobs *blobs, const struct digest *digest, uint64_t size_bytes, bool is_manifest,
                     struct error *err) {
    struct pull *pull = CONTAINER_OF(blobs, struct pull, blobs);
    char path[32 + DIGEST_DIGITS];
    AUTO_CLOSE int fd = build_make_scratch(pull->build, err);
    struct download request = {
        .accept = is_manifest ? MANIFEST_TYPES : NULL, .max_bytes = MAX(size_bytes, MIB), .fd = fd};
    snprintf(path, sizeof path, "%s/" DIGEST_PREFIX "%s", is_manifest ? "manifests" : "blobs", digest->hex);
    return fd < 0 || get(pull, path, request, err) < 0 ? -1 : take_fd(&fd);
}

static int fetch_manifest(int fd, void *data, struct error *err) {
    struct pull *pull = data;
    const struct reference *reference = &pull->reference;
    char path[32 + sizeof reference->version];
    struct digest digest;
    snprintf(path, sizeof path, "manifests/%s", reference->version);
    if (get(pull, path,
            (struct download){.accept = MANIFEST_TYPES, .max_bytes = MAX_DOCUMENT_BYTES, .fd = fd}, err) < 0)
        return -1;
    json_auto_t *manifest = object_in_file(fd, "its manifest", err);
    if (!manifest || !reference->has_digest) return manifest ? 0 : -1;
    return digest_parse(&digest, reference->version, err) < 0
               ? -1
               : digest_check(fd, &digest, "its manifest", err);
}

static int load(struct stage *stage, struct pull *pull, struct error *err) {
    struct build *build = stage->build;
    const struct reference *reference = &pull->reference;
    struct digest key = digest_of_json(
        json_pack("[ssss]", "tag", reference->registry, reference->repository, reference->version));
    struct cached cached;
    pull->may_be_plain = flag_at(build->task, "plain_http") || reference_is_on_loopback(reference);
    if ((flag_at(build->task, "pull") || !cache_find(build, &key, &cached)) &&
        cache_add(build, &key, fetch_manifest, pull, &cached, err) < 0)
        return -1;
    AUTO_CLOSE int fd = cached.fd;
    json_auto_t *manifest = object_in_file(fd, "its manifest", err);
    return manifest ? oci_load(stage, &pull->blobs, manifest, err) : -1;
}

int stage_from_registry(struct stage *stage, const char *name, struct error *err) {
    AUTO(pull_close) struct pull pull = {{open_blob}, .build = stage->build};
    if (reference_parse(&pull.reference, name, err) < 0) return -1;
    return load(stage, &pull, err) < 0 ? error_wrap(err, "pull %s", name) : 0;
}
