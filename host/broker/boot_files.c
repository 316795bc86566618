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

static int check_combination(const struct kiln_sandbox_options *options, struct error *err) {
    if (options->image && options->rootfs)
        return error_set(err, EINVAL, "give an image or a rootfs, not both");
    if (options->initrd && !options->kernel)
        return error_set(err, EINVAL, "an initrd needs the kernel that it was made for");
    if (!options->kernel || options->rootfs) return 0;
    error_format(err, EINVAL, "a kernel of your own needs a rootfs of your own");
    return error_remedy(err, "make one with `kiln image bake`");
}

static int find_kernel(struct boot_files *files, const struct paths *paths,
                       const struct kiln_sandbox_options *options, struct error *err) {
    struct kernel *kernel = &files->kernel;
    if (!options->kernel) return kernel_find(kernel, paths->images, err);
    if (options->initrd && find_own(files->initrd, "initrd", options->initrd, false, err) < 0) return -1;

    /* kiln's own kernel can be named like any other, but cannot find a disk without its modules. */
    char kilns[PATH_MAX];
    bool has_kilns = kernel_find(kernel, paths->images, err) == 0 && realpath(kernel->vmlinux, kilns);
    if (find_own(kernel->vmlinux, "kernel", options->kernel, false, err) < 0) return -1;
    if (options->initrd || !has_kilns || strcmp(kernel->vmlinux, kilns) != 0) kernel->modules[0] = '\0';
    return 0;
}

int boot_files_find(struct boot_files *files, struct image *image, const struct paths *paths,
                    const struct kiln_sandbox_options *options, struct error *err) {
    files->initrd[0] = files->converter[0] = '\0';
    if (check_combination(options, err) < 0) return -1;
    if (!options->rootfs) {
        if (image_open(image, paths->images, OR_DEFAULT(options->image, DEFAULT_IMAGE), err) < 0) return -1;
    } else if (find_own(image->root, "rootfs", options->rootfs, true, err) < 0 ||
               paths_find_helper(paths, "images/to-disk", files->converter, err) < 0) {
        return -1;
    }
    return find_kernel(files, paths, options, err);
}
