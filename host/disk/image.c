#include "host/disk/image.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <stdbool.h>
#include <string.h>

#define FORMAT 1
#define MAX_NAME_BYTES 128
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

int image_check_name(const char *name, struct error *err) {
    size_t len = strspn(name, NAME_CHARACTERS);
    if (len > 0 && len <= MAX_NAME_BYTES && !name[len] && !strchr(".-", name[0])) return 0;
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

/* People edit these files, and some editors begin a file with a byte order mark. */
static json_t *load_json(FILE *file, json_error_t *fault) {
    char mark[3];
    if (fread(mark, 1, sizeof mark, file) != sizeof mark || memcmp(mark, "\xef\xbb\xbf", sizeof mark) != 0)
        fseek(file, 0, SEEK_SET);
    return json_loadf(file, 0, fault);
}

static int load_manifest(json_t **manifest, const char *folder, const char *name, struct error *err) {
    char path[PATH_MAX];
    if (find_part(path, folder, name, err) < 0) return -1;
    AUTO_FCLOSE FILE *file = fopen(path, "re");
    if (!file) return error_errno(err, "open %s", path);

    json_error_t fault;
    errno = 0;
    *manifest = load_json(file, &fault);
    if (errno == ENOMEM) return error_no_memory(err); /* jansson blames the text, or drops a character */
    if (!*manifest) {
        error_format(err, EINVAL, "%s, line %d: %s", path, fault.line, fault.text);
        return damaged(folder, err);
    }
    json_int_t format = json_integer_value(json_object_get(*manifest, "format"));
    if (format == FORMAT) return 0;
    if (format < FORMAT) {
        error_format(err, EINVAL, "%s: \"format\" must be a whole number, such as %d", path, FORMAT);
        return damaged(folder, err);
    }
    error_format(err, ENOTSUP, "%s has format %lld, and this kiln reads format %d", path, format, FORMAT);
    return error_remedy(err, "use a newer kiln");
}

static int read_settings(struct image *image, struct error *err) {
    json_int_t cpus = 0, memory_bytes = 0, disk_bytes = 0;
    json_t *env = NULL, *setting;
    json_error_t fault;
    if (json_unpack_ex(image->manifest, &fault, 0, "{s?s s?s s?o s?I s?I s?I}", "user", &image->user,
                       "workdir", &image->workdir, "env", &env, "cpus", &cpus, "memory_bytes", &memory_bytes,
                       "disk_bytes", &disk_bytes) < 0)
        return error_set(err, json_error_code(&fault) == json_error_out_of_memory ? ENOMEM : EINVAL, "%s",
                         fault.text);
    image->cpus = (uint64_t)cpus;
    image->memory_bytes = (uint64_t)memory_bytes;
    image->disk_bytes = (uint64_t)disk_bytes;

    image->env = calloc(json_array_size(env) + 1, sizeof *image->env);
    if (!image->env) return error_no_memory(err);
    bool is_valid = !env || json_is_array(env);
    size_t i;
    json_array_foreach(env, i, setting) {
        image->env[i] = json_string_value(setting);
        is_valid &= image->env[i] && strchr(image->env[i], '=');
    }
    return is_valid ? 0 : error_set(err, EINVAL, "\"env\" must be a list of \"NAME=value\"");
}

int image_open(struct image *image, const char *images, const char *name, struct error *err) {
    *image = (struct image){0};
    char folder[PATH_MAX];
    if (image_check_name(name, err) < 0) return -1;
    if (text_format(folder, sizeof folder, "%s/%s", images, name) < 0 || access(folder, F_OK) < 0) {
        if (errno != ENOENT) return error_errno(err, "look for images in %s", images);
        error_format(err, ENOENT, "there is no image \"%s\" in %s", name, images);
        return error_remedy(
            err, "check the name and KILN_IMAGES; `kiln image prepare` builds \"" DEFAULT_IMAGE "\"");
    }
    if (load_manifest(&image->manifest, folder, "image.json", err) < 0) return -1;
    if (read_settings(image, err) < 0) return error_wrap(err, "%s/image.json", folder);
    return find_part(image->root, folder, "root.img", err);
}

void image_close(struct image *image) {
    json_decref(TAKE(image->manifest));
    free(TAKE(image->env));
}

int kernel_find(struct kernel *kernel, const char *images, struct error *err) {
    char folder[PATH_MAX];
    if (text_format(folder, sizeof folder, "%s/.kernels/debian", images) < 0 || access(folder, F_OK) < 0) {
        if (errno != ENOENT) return error_errno(err, "look for the guest kernel in %s", images);
        error_format(err, ENOENT, "there is no guest kernel in %s", images);
        return error_remedy(err, "run `kiln image prepare`");
    }
    json_auto_t *manifest = NULL;
    if (load_manifest(&manifest, folder, "kernel.json", err) < 0 ||
        find_part(kernel->vmlinux, folder, "vmlinux", err) < 0)
        return -1;
    return find_part(kernel->modules, folder, "modules.cpio", err);
}
