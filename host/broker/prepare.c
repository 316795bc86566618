/* Makes images, by running the scripts among the helpers. */
#include "host/broker/blueprint.h"
#include "host/broker/boundary.h"
#include "host/broker/broker.h"
#include "host/disk/image.h"
#include "host/keeper/arguments.h"
#include "host/keeper/programs.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <sys/mman.h>

static bool has_recipe(const struct paths *paths, const char *name) {
    char recipe[PATH_MAX];
    return text_format(recipe, sizeof recipe, "%s/images/recipes/%s", paths->helpers, name) == 0 &&
           access(recipe, F_OK) == 0;
}

/* The script is told to clean up and stop if its caller dies. */
static int run_script(const struct paths *paths, const char *script, const char *const *operands,
                      int progress_fd, struct error *err) {
    char path[PATH_MAX], setpriv[PATH_MAX], output[sizeof err->message];
    if (paths_find_helper(paths, script, path, err) < 0 ||
        program_find(&(struct program){"setpriv", "util-linux"}, setpriv, err) < 0)
        return -1;
    struct arguments args = {0};
    ARGUMENTS_ADD(&args, setpriv, "--pdeathsig", "TERM", path);
    arguments_add_all(&args, operands);

    /* With nowhere to show progress, the script's last words become the error. */
    AUTO_CLOSE int log_fd = progress_fd < 0 ? memfd_create("kiln-output", MFD_CLOEXEC) : -1;
    int fd = MAX(progress_fd, log_fd);
    pid_t pid = program_spawn(
        &(struct spawn){args.argv, (const int[]){-1, fd, fd}, 3, .keeps_environment = true}, err);
    return pid < 0 ? -1 : program_collect(pid, basename(path), log_fd, output, sizeof output, err);
}

/* `name` is NULL for the kernel. */
static int build(const struct paths *paths, const char *name, int progress_fd, struct error *err) {
    const char *const operands[] = {paths->images, name ? "image" : "kernel", name, NULL};
    if (run_script(paths, "images/build", operands, progress_fd, err) == 0) return 0;
    return error_wrap(err, "prepare %s", OR_DEFAULT(name, "the guest kernel"));
}

static int prepare_kernel(const struct paths *paths, int progress_fd, struct error *err) {
    struct kernel kernel;
    if (kernel_find(&kernel, paths->images, paths->kernel, err) == 0) return 0;
    return err->code != ENOENT || build(paths, NULL, progress_fd, err) < 0
               ? -1
               : kernel_find(&kernel, paths->images, paths->kernel, err);
}

static int check_image(const struct paths *paths, const char *name, struct error *err) {
    struct image image;
    int status = image_open(&image, paths->images, name, err);
    image_close(&image);
    return status;
}

static int prepare(const struct paths *paths, const char *name, int progress_fd, struct error *err) {
    bool has_image = check_image(paths, name, err) == 0;
    if (!has_image && (err->code != ENOENT || !has_recipe(paths, name))) return -1;

    if (prepare_kernel(paths, progress_fd, err) < 0) return -1;
    if (has_image) return 0;
    return build(paths, name, progress_fd, err) < 0 ? -1 : check_image(paths, name, err);
}

const char *kiln_image_name(const char *image) {
    return !image ? DEFAULT_IMAGE : strcmp(image, "code-interpreter-v1") == 0 ? "code-interpreter" : image;
}

int kiln_image_prepare(kiln_broker *broker, const char *image, int progress_fd, kiln_error *err) {
    struct error fault;
    return prepare(&broker->paths, kiln_image_name(image), progress_fd, &fault) < 0
               ? error_export(&fault, err)
               : 0;
}

/* A start would do it too, but in silence, and out of the sandbox's lifetime. */
static int unpack(const struct paths *paths, const struct kiln_sandbox_options *options, int progress_fd,
                  struct error *err) {
    if (!backend_is_allowed(gvisor_backend.name, options->backend)) return 0;
    AUTO(blueprint_close) struct blueprint blueprint;
    if (blueprint_make(&blueprint, paths, options, NULL, err) < 0) return -1;
    const char *const operands[] = {"unpack", blueprint.unpacked, blueprint.image.root, NULL};
    return run_script(paths, gvisor_backend.helper, operands, progress_fd, err);
}

int kiln_sandbox_prepare(kiln_broker *broker, const struct kiln_sandbox_options *options, int progress_fd,
                         kiln_error *err) {
    struct kiln_sandbox_options own;
    struct error fault;
    if (options_copy(&own, sizeof own, options, &fault) < 0 ||
        blueprint_check_options(&broker->paths, &own, &fault) < 0)
        return error_export(&fault, err);
    if (own.kernel || (own.snapshot && !(own.flags & KILN_SANDBOX_COLD))) return 0;
    const struct paths *paths = &broker->paths;
    int status = own.rootfs || own.snapshot || own.images
                     ? prepare_kernel(paths, progress_fd, &fault)
                     : prepare(paths, kiln_image_name(own.image), progress_fd, &fault);
    return status < 0 || unpack(paths, &own, progress_fd, &fault) < 0 ? error_export(&fault, err) : 0;
}

static int bake(const struct paths *paths, const struct kiln_bake_options *given, int progress_fd,
                struct error *err) {
    struct kiln_bake_options options;
    char init[PATH_MAX];
    if (options_copy(&options, sizeof options, given, err) < 0 ||
        paths_find_helper(paths, "kiln-init", init, err) < 0)
        return -1;
    if (!options.source) return error_set(err, EINVAL, "no source was given");
    if (options.flags & ~(uint64_t)KILN_BAKE_SERVICE)
        return error_set(err, ENOTSUP, "a bake flag is set that libkiln " KILN_VERSION " does not have");

    if (options.secret_file) {
        char text[SECRET_MAX_TEXT_BYTES];
        uint8_t secret[SECRET_BYTES];
        if (read_text_at(AT_FDCWD, options.secret_file, text, sizeof text) < 0)
            return error_errno(err, "read %s", options.secret_file);
        if (secret_from_text(secret, text, err) < 0) return error_wrap(err, "%s", options.secret_file);
    }
    const char *const operands[] = {init,
                                    options.flags & KILN_BAKE_SERVICE ? "service" : "init",
                                    options.source,
                                    OR_DEFAULT(options.output, ""),
                                    OR_DEFAULT(options.secret_file, ""),
                                    NULL};
    return run_script(paths, "images/bake", operands, progress_fd, err);
}

int kiln_image_bake(kiln_broker *broker, const struct kiln_bake_options *options, int progress_fd,
                    kiln_error *err) {
    struct error fault;
    return bake(&broker->paths, options, progress_fd, &fault) < 0 ? error_export(&fault, err) : 0;
}
