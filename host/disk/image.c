#include "host/disk/image.h"

#include "host/disk/document.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

#define KERNEL_FORMAT 1
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

bool is_plain_name(const char *name) {
    size_t len = strspn(name, NAME_CHARACTERS);
    return len > 0 && len <= MAX_NAME_BYTES && !name[len] && !strchr(".-", name[0]);
}

static int check_name(const char *name, struct error *err) {
    if (is_plain_name(name)) return 0;
    error_format(err, EINVAL, "\"%.200s\" is not an image name", name);
    return error_remedy(err, "use letters, digits, '.', '_' and '-', as in \"" DEFAULT_IMAGE "\"");
}

static int damaged(const char *folder, struct error *err) {
    err->code = EINVAL;
    return error_remedy(err, "mend that file, or remove %.160s and run `kiln image prepare` to build it anew",
                        folder);
}

static int find_part(char path[static PATH_MAX], const char *folder, const char *name, struct error *err) {
    if (text_format(path, PATH_MAX, "%s/%s", folder, name) == 0 && access(path, R_OK) == 0) return 0;
    error_format_errno(err, "%s/%s", folder, name);
    return damaged(folder, err);
}

static int load_manifest(json_t **manifest, const char *folder, const char *name, int format,
                         struct error *err) {
    char path[PATH_MAX];
    if (find_part(path, folder, name, err) < 0) return -1;
    if (document_load(manifest, path, format, err) == 0) return 0;
    return err->code == EINVAL ? damaged(folder, err) : -1;
}

/* Makes a list that ends with NULL. Each text must have `needle` in it. */
static int read_texts(const char ***texts, const json_t *list, const char *needle, const char *rule,
                      struct error *err) {
    *texts = calloc(json_array_size(list) + 1, sizeof **texts);
    if (!*texts) return error_no_memory(err);
    bool is_valid = !list || json_is_array(list);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *text = (*texts)[i] = json_string_value(json_array_get(list, i));
        is_valid &= text && strstr(text, needle);
    }
    return is_valid ? 0 : error_set(err, EINVAL, "%s", rule);
}

static bool is_object_of_texts(json_t *object) {
    for (void *member = json_object_iter(object); member; member = json_object_iter_next(object, member))
        if (!json_is_string(json_object_iter_value(member))) return false;
    return json_is_object(object);
}

static int read_settings(struct image *image, struct error *err) {
    json_int_t cpus = 0, memory_bytes = 0, disk_bytes = 0;
    json_t *env = NULL, *warm = NULL;
    json_error_t fault;
    if (json_unpack_ex(image->manifest, &fault, 0, "{s?s s?s s?o s?o s?o s?I s?I s?I}", "user", &image->user,
                       "workdir", &image->workdir, "env", &env, "warm", &warm, "warm_cells",
                       &image->warm_cells, "cpus", &cpus, "memory_bytes", &memory_bytes, "disk_bytes",
                       &disk_bytes) < 0)
        return error_set(err, json_error_code(&fault) == json_error_out_of_memory ? ENOMEM : EINVAL, "%s",
                         fault.text);
    image->cpus = (uint64_t)cpus;
    image->memory_bytes = (uint64_t)memory_bytes;
    image->disk_bytes = (uint64_t)disk_bytes;
    if (read_texts(&image->env, env, "=", "\"env\" must be a list of \"NAME=value\"", err) < 0) return -1;
    if (read_texts(&image->start, json_object_get(image->manifest, "start"), "",
                   "\"start\" must be a list of arguments", err) < 0 ||
        read_texts(&image->ready, json_object_get(image->manifest, "ready"), "",
                   "\"ready\" must be a list of arguments", err) < 0)
        return -1;
    if (image->warm_cells && !is_object_of_texts(image->warm_cells))
        return error_set(err, EINVAL, "\"warm_cells\" must be an object with code for each language");
    return read_texts(&image->warm, warm, "", "\"warm\" must be a list of shell lines", err);
}

int image_from_settings(struct image *image, json_t *settings, struct error *err) {
    *image = (struct image){.manifest = json_incref(settings)};
    return settings ? read_settings(image, err) : 0;
}

int image_open(struct image *image, const char *images, const char *name, struct error *err) {
    *image = (struct image){0};
    char folder[PATH_MAX];
    if (check_name(name, err) < 0) return -1;
    if (text_format(folder, sizeof folder, "%s/%s", images, name) < 0 || access(folder, F_OK) < 0) {
        if (errno != ENOENT) return error_errno(err, "look for images in %s", images);
        error_format(err, ENOENT, "there is no image \"%s\" in %s", name, images);
        return error_remedy(
            err, "check the name and KILN_IMAGES; `kiln image prepare` builds \"" DEFAULT_IMAGE "\"");
    }
    if (load_manifest(&image->manifest, folder, "image.json", IMAGE_FORMAT, err) < 0) return -1;
    if (read_settings(image, err) < 0) return error_wrap(err, "%s/image.json", folder);
    return find_part(image->root, folder, "root.img", err);
}

void image_close(struct image *image) {
    json_decref(TAKE(image->manifest));
    free(TAKE(image->env));
    free(TAKE(image->warm));
    free(TAKE(image->start));
    free(TAKE(image->ready));
}

static int find_kernel_folder(char folder[static PATH_MAX], const char *images, const char *name) {
    return text_format(folder, PATH_MAX, "%s/.kernels/%s", images, name) < 0 ? -1 : access(folder, F_OK);
}

int kernel_find(struct kernel *kernel, const char *images, const char *name, struct error *err) {
    char folder[PATH_MAX];
    if (!name) name = find_kernel_folder(folder, images, TUNED_KERNEL) == 0 ? TUNED_KERNEL : DEBIAN_KERNEL;
    if (find_kernel_folder(folder, images, name) < 0) {
        if (errno != ENOENT) return error_errno(err, "look for the guest kernel in %s", images);
        if (strcmp(name, TUNED_KERNEL) == 0) {
            error_format(err, ENOPKG, "there is no tuned kernel in %s", images);
            return error_remedy(err, "run `make kernel` in kiln's source folder, or unset KILN_KERNEL");
        }
        error_format(err, ENOENT, "there is no guest kernel in %s", images);
        return error_remedy(err, "run `kiln image prepare`");
    }
    kernel->is_tuned = strcmp(name, TUNED_KERNEL) == 0;
    json_auto_t *manifest = NULL;
    if (load_manifest(&manifest, folder, "kernel.json", KERNEL_FORMAT, err) < 0 ||
        find_part(kernel->vmlinux, folder, "vmlinux", err) < 0)
        return -1;
    snprintf(kernel->release, sizeof kernel->release, "%s", text_at(manifest, "release"));
    return find_part(kernel->modules, folder, "modules.cpio", err);
}

int image_unpacked_shelf(char path[static PATH_MAX], const char *images, const char *home) {
    return text_format(path, PATH_MAX, "%s/.unpacked-%u", access(images, W_OK) == 0 ? images : home,
                       geteuid());
}
