#include "host/broker/paths.h"

#include "host/disk/image.h"
#include "host/vmm/vfio.h"
#include "protocol/base/text.h"
#include <dlfcn.h>
#include <link.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEFAULT_TEMPLATE_BYTES (4 * GIB)

/* An empty setting counts as none. */
static const char *setting(const char *option, const char *variable) {
    const char *value = option && option[0] ? option : secure_getenv(variable);
    return value && value[0] ? value : NULL;
}

int path_absolute(char path[static PATH_MAX], const char *folder, const char *rest, struct error *err) {
    char here[PATH_MAX] = "";
    bool is_relative = folder[0] != '/';
    if ((is_relative && !getcwd(here, sizeof here)) ||
        text_format(path, PATH_MAX, "%s%s%s%s", here, is_relative ? "/" : "", folder, rest) < 0)
        return error_errno(err, "%s", folder);
    return 0;
}

static int find_home(char home[static PATH_MAX], const char *option, struct error *err) {
    const char *folder = setting(option, "KILN_HOME");
    if (folder) return path_absolute(home, folder, "", err);
    folder = setting(NULL, "XDG_DATA_HOME");
    if (folder) return path_absolute(home, folder, "/kiln", err);

    char strings[4096];
    struct passwd account, *found = NULL;
    folder = setting(NULL, "HOME");
    if (!folder && getpwuid_r(geteuid(), &account, strings, sizeof strings, &found) == 0 && found)
        folder = found->pw_dir;
    if (folder) return path_absolute(home, folder, "/.local/share/kiln", err);
    error_format(err, ENOENT, "this user has no home folder");
    return error_remedy(err, "set KILN_HOME to a folder for kiln's state");
}

/* The file that this code was loaded from: the shared library, or the program that linked it in. */
static bool find_own_file(char path[static PATH_MAX]) {
    Dl_info info;
    struct link_map *map = NULL;
    bool is_shared =
        dladdr1((void *)find_own_file, &info, (void **)&map, RTLD_DL_LINKMAP) && map && map->l_name[0];
    return realpath(is_shared ? map->l_name : "/proc/self/exe", path);
}

/* Whether only root, this user and `owner` can change what a real path leads to. Anyone may add to a sticky
 * folder such as /tmp, but not replace what is there. */
static bool is_trusted(const char *folder, uid_t owner) {
    char path[PATH_MAX];
    if (text_format(path, sizeof path, "%s", folder) < 0) return false;
    for (bool is_above = false; path[0]; is_above = true, *strrchr(path, '/') = '\0') {
        struct stat status;
        if (lstat(path, &status) < 0) return false;
        if (status.st_uid != 0 && status.st_uid != owner && status.st_uid != geteuid()) return false;
        if (status.st_mode & S_IWOTH && !(is_above && status.st_mode & S_ISVTX)) return false;
    }
    return true;
}

/* A program or library may have been copied on its own, to where its neighbours are someone else's. */
static bool find_helpers_nearby(char helpers[static PATH_MAX]) {
    char own[PATH_MAX], nearby[PATH_MAX];
    struct stat status;
    if (!KILN_HELPERS_NEARBY[0] || !find_own_file(own) || stat(own, &status) < 0) return false;
    *strrchr(own, '/') = '\0';
    return text_format(nearby, sizeof nearby, "%s/%s", own, KILN_HELPERS_NEARBY) == 0 &&
           realpath(nearby, helpers) && is_trusted(helpers, status.st_uid);
}

/* The build gives both places. The installed libkiln.a has none nearby, as it ends up in other people's
 * files. */
static int find_helpers(char helpers[static PATH_MAX], const char *option, struct error *err) {
    const char *folder = setting(option, "KILN_HELPERS");
    if (!folder && find_helpers_nearby(helpers)) return 0;
    return path_absolute(helpers, OR_DEFAULT(folder, KILN_HELPERS_FOLDER), "", err);
}

static int choose_kernel(struct paths *paths, const char *option, struct error *err) {
    static const char *const kernels[] = {DEBIAN_KERNEL, TUNED_KERNEL};
    const char *name = setting(option, "KILN_KERNEL");
    for (size_t i = 0; name && i < COUNT_OF(kernels); i++)
        if (strcasecmp(name, kernels[i]) == 0) paths->kernel = kernels[i];
    if (!name || paths->kernel) return 0;
    error_format(err, EINVAL, "kiln has no guest kernel \"%.100s\"", name);
    return error_remedy(err, "set KILN_KERNEL to " DEBIAN_KERNEL " or " TUNED_KERNEL ", or unset it");
}

static int choose_quota(struct paths *paths, uint64_t option, struct error *err) {
    const char *mib = option ? NULL : setting(NULL, "KILN_TEMPLATE_MIB");
    paths->template_quota_bytes =
        mib ? strtoull(mib, NULL, 10) * MIB : OR_DEFAULT(option, DEFAULT_TEMPLATE_BYTES);
    if (!mib || (strlen(mib) < 10 && !mib[strspn(mib, "0123456789")])) return 0;
    error_format(err, EINVAL, "KILN_TEMPLATE_MIB is \"%.100s\"", mib);
    return error_remedy(err, "set it to a whole number of MiB, such as 4096, or to 0 for no templates");
}

static int choose_devices(struct paths *paths, const char *option, struct error *err) {
    const char *list = OR_DEFAULT(setting(option, "KILN_DEVICES"), "");
    if (vfio_check_list(list, list, err) < 0) return error_wrap(err, "the devices that are allowed");
    return text_format(paths->devices, sizeof paths->devices, "%s", list) < 0
               ? error_errno(err, "the list of devices")
               : 0;
}

int paths_resolve(struct paths *paths, const struct kiln_broker_options *options, struct error *err) {
    const char *images = setting(options->images, "KILN_IMAGES"),
               *cgroup = setting(options->cgroup, "KILN_CGROUP");
    if (find_home(paths->home, options->home, err) < 0 ||
        find_helpers(paths->helpers, options->helpers, err) < 0 ||
        (cgroup && path_absolute(paths->cgroup, cgroup, "", err) < 0) ||
        path_absolute(paths->sandboxes, paths->home, "/sandboxes", err) < 0 ||
        path_absolute(paths->snapshots, paths->home, "/snapshots", err) < 0 ||
        path_absolute(paths->templates, paths->home, "/templates", err) < 0 ||
        path_absolute(paths->volumes, paths->home, "/volumes", err) < 0 ||
        path_absolute(paths->memories, paths->home, "/memories", err) < 0 ||
        choose_devices(paths, options->devices, err) < 0 || choose_kernel(paths, options->kernel, err) < 0 ||
        choose_quota(paths, options->template_bytes, err) < 0)
        return -1;
    return images ? path_absolute(paths->images, images, "", err)
                  : path_absolute(paths->images, paths->home, "/images", err);
}

int paths_find_helper(const struct paths *paths, const char *name, char path[static PATH_MAX],
                      struct error *err) {
    if (text_format(path, PATH_MAX, "%s/%s", paths->helpers, name) == 0 && access(path, X_OK) == 0) return 0;
    error_format_errno(err, "kiln's helper %s/%s", paths->helpers, name);
    return error_remedy(
        err, "build or install kiln again, or set KILN_HELPERS to the folder that holds its helpers");
}
