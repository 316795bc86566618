#include "host/broker/boot_files.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int find_own(char path[static PATH_MAX], const char *what, const char *given, bool may_be_folder,
                    struct error *err) {
    struct stat status;
    if (!realpath(given, path) || access(path, R_OK) < 0 || stat(path, &status) < 0)
        return error_errno(err, "the %s %s", what, given);
    if (S_ISREG(status.st_mode) || (may_be_folder && S_ISDIR(status.st_mode))) return 0;
    return error_set(err, EINVAL, "the %s %s is not a file", what, given);
}

int boot_files_check(const struct kiln_sandbox_options *options, struct error *err) {
    if (options->image && options->rootfs)
        return error_set(err, EINVAL, "give an image or a rootfs, not both");
    if (options->snapshot && (options->image || options->rootfs))
        return error_set(err, EINVAL, "a snapshot has its image: give no other, and no rootfs");
    if (options->initrd && !options->kernel)
        return error_set(err, EINVAL, "an initrd needs the kernel that it was made for");
    if (!options->kernel || options->rootfs || options->snapshot) return 0;
    error_format(err, EINVAL, "a kernel of your own needs a rootfs of your own");
    return error_remedy(err, "make one with `kiln image bake`");
}

/* kiln's own kernels can be named like any other, but are started with its initramfs. */
static bool is_kilns_kernel(struct kernel *kernel, const char *images, const char *path) {
    static const char *const names[] = {DEBIAN_KERNEL, TUNED_KERNEL};
    char real[PATH_MAX];
    struct error ignored;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (kernel_find(kernel, images, names[i], &ignored) == 0 && realpath(kernel->vmlinux, real) &&
            strcmp(real, path) == 0)
            return true;
    return false;
}

int boot_files_find_kernel(struct boot_files *files, const struct paths *paths,
                           const struct kiln_sandbox_options *options, struct error *err) {
    struct kernel *kernel = &files->kernel;
    char own[PATH_MAX];
    if (!options->kernel) return kernel_find(kernel, paths->images, paths->kernel, err);
    if ((options->initrd && find_own(files->initrd, "initrd", options->initrd, false, err) < 0) ||
        find_own(own, "kernel", options->kernel, false, err) < 0)
        return -1;
    if (options->initrd || !is_kilns_kernel(kernel, paths->images, own)) *kernel = (struct kernel){0};
    memcpy(kernel->vmlinux, own, sizeof own);
    return 0;
}

int boot_files_find(struct boot_files *files, struct image *image, const struct paths *paths,
                    const struct kiln_sandbox_options *options, struct error *err) {
    if (!options->rootfs) {
        if (image_open(image, OR_DEFAULT(options->images, paths->images), kiln_image_name(options->image),
                       err) < 0)
            return -1;
    } else if (find_own(image->root, "rootfs", options->rootfs, true, err) < 0 ||
               paths_find_helper(paths, "images/to-disk", files->converter, err) < 0) {
        return -1;
    }
    return boot_files_find_kernel(files, paths, options, err);
}
