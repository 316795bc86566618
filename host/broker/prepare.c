/* Builds a missing image or guest kernel from its recipe. */
#include "host/broker/boundary.h"
#include "host/broker/broker.h"
#include "host/disk/image.h"
#include "host/keeper/programs.h"
#include "protocol/base/text.h"
#include <unistd.h>

static bool has_recipe(const struct paths *paths, const char *name) {
    char recipe[PATH_MAX];
    return text_format(recipe, sizeof recipe, "%s/images/recipes/%s", paths->helpers, name) == 0 &&
           access(recipe, F_OK) == 0;
}

/* `name` is NULL for the kernel. */
static int build(const struct paths *paths, const char *name, int progress_fd, struct error *err) {
    char builder[PATH_MAX], setpriv[PATH_MAX];
    if (paths_find_helper(paths, "images/build", builder, err) < 0 ||
        program_find(&(struct program){"setpriv", "util-linux"}, setpriv, err) < 0)
        return -1;
    /* The build is told to clean up and stop if its caller dies. */
    struct spawn spawn = {.argv = (const char *const[]){setpriv, "--pdeathsig", "TERM", builder,
                                                        paths->images, name ? "image" : "kernel", name, NULL},
                          .fds = (const int[]){-1, progress_fd, progress_fd},
                          .fd_count = 3,
                          .keeps_environment = true};
    pid_t pid = program_spawn(&spawn, err);
    if (pid > 0 && program_wait(pid, "the build", err) == 0) return 0;
    if (progress_fd < 0) error_format_remedy(err, "run `kiln image prepare` to see why");
    return error_wrap(err, "prepare %s", OR_DEFAULT(name, "the guest kernel"));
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

    struct kernel kernel;
    if (kernel_find(&kernel, paths->images, err) < 0 &&
        (err->code != ENOENT || build(paths, NULL, progress_fd, err) < 0 ||
         kernel_find(&kernel, paths->images, err) < 0))
        return -1;
    if (has_image) return 0;
    return build(paths, name, progress_fd, err) < 0 ? -1 : check_image(paths, name, err);
}

int kiln_image_prepare(kiln_broker *broker, const char *image, int progress_fd, kiln_error *err) {
    struct error fault;
    return prepare(&broker->paths, OR_DEFAULT(image, DEFAULT_IMAGE), progress_fd, &fault) < 0
               ? error_export(&fault, err)
               : 0;
}
