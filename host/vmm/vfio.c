#include "host/vmm/vfio.h"

#include "protocol/base/cleanup.h"
#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define SEPARATORS ", "
#define ROM_BYTES (64 * MIB) /* are pinned besides the guest's RAM */

bool vfio_next(const char **list, struct pci_address *address) {
    static const char form[] = "0000:00:00.0";
    *list += strspn(*list, SEPARATORS);
    size_t len = strcspn(*list, SEPARATORS);
    if (len != strlen(form) && len != strlen("00:00.0")) return false;
    memcpy(address->text, form, sizeof form);
    for (size_t i = 0, at = strlen(form) - len; i < len; i++, at++) {
        unsigned char given = (unsigned char)(*list)[i];
        if (form[at] == '0' ? !isxdigit(given) : given != (unsigned char)form[at]) return false;
        address->text[at] = (char)tolower(given);
    }
    *list += len;
    return true;
}

static bool is_listed(const char *list, const char *wanted) {
    for (struct pci_address address; vfio_next(&list, &address);)
        if (strcmp(address.text, wanted) == 0) return true;
    return false;
}

int vfio_check_list(const char *list, const char *allowed, struct error *err) {
    size_t count = 0, most = list == allowed ? SIZE_MAX : MAX_DEVICES;
    for (struct pci_address address; vfio_next(&list, &address);) {
        if (is_listed(list, address.text))
            return error_set(err, EINVAL, "the device %s is named twice", address.text);
        if (++count > most)
            return error_set(err, E2BIG, "a sandbox may have at most %d devices", MAX_DEVICES);
        if (is_listed(allowed, address.text)) continue;
        error_format(err, EPERM, "the device %s is not among those that sandboxes may have", address.text);
        return error_remedy(err, "the operator lists those in KILN_DEVICES, or with `kiln serve --devices`");
    }
    if (!list[0]) return 0;
    error_format(err, EINVAL, "\"%.*s\" is not a PCI address", (int)MIN(strcspn(list, SEPARATORS), 100),
                 list);
    return error_remedy(err, "write it as `lspci -D` does, such as 0000:01:00.0");
}

/* The last name in a link of the device's; empty if there is no such link. */
static const char *linked_name(int root_fd, const char *address, const char *link,
                               char target[static PATH_MAX]) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, PCI_DEVICE_FOLDER "/%s", address, link);
    target[MAX(readlinkat(root_fd, path, target, PATH_MAX - 1), 0)] = '\0';
    return basename(target);
}

int vfio_find_group(int root_fd, const char *address, struct error *err) {
    char path[PATH_MAX];
    const char *group = linked_name(root_fd, address, "iommu_group", path);
    if (group[0]) return (int)strtol(group, NULL, 10);
    snprintf(path, sizeof path, PCI_DEVICE_FOLDER, address);
    if (faccessat(root_fd, path, F_OK, 0) < 0) {
        error_format(err, ENODEV, "this machine has no device %s", address);
        return error_remedy(err, "look its address up with `lspci -D`");
    }
    error_format(err, ENOTSUP, "the device %s is in no IOMMU group", address);
    return error_remedy(err, "turn on VT-d or AMD-Vi in the firmware, and boot with intel_iommu=on");
}

static int refuse_driver(const char *address, const char *driver, struct error *err) {
    error_format(err, EBUSY, "the device %s is bound to %.60s", address, driver[0] ? driver : "no driver");
    return error_remedy(err, "run `sudo driverctl set-override %s vfio-pci`", address);
}

/* The kernel gives out a group whole, and only if the host drives none of it but its bridges. */
static int check_neighbour(int root_fd, const char *address, const char *allowed, struct error *err) {
    char target[PATH_MAX];
    const char *driver = linked_name(root_fd, address, "driver", target);
    if (!driver[0] || strcmp(driver, "pcieport") == 0 || strcmp(driver, "pci-stub") == 0) return 0;
    return strcmp(driver, "vfio-pci") == 0 ? vfio_check_list(address, allowed, err)
                                           : refuse_driver(address, driver, err);
}

static int check_neighbours(int root_fd, const char *address, const char *allowed, struct error *err) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, PCI_DEVICE_FOLDER "/iommu_group/devices", address);
    AUTO_CLOSEDIR DIR *members = fdopendir(openat(root_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!members) return error_errno(err, "read /%s", path);
    for (struct dirent *member; (member = readdir(members));)
        if (member->d_name[0] != '.' && check_neighbour(root_fd, member->d_name, allowed, err) < 0)
            return error_wrap(err, "in the IOMMU group of %s", address);
    return 0;
}

/* Root's jail runs as another user, which is given the node's group unless that is root's too. */
static int check_node(int root_fd, int group, struct error *err) {
    char node[32];
    struct stat status;
    snprintf(node, sizeof node, VFIO_GROUP_NODE, group);
    if (fstatat(root_fd, node + 1, &status, 0) < 0) return error_errno(err, "%s", node);
    if (geteuid() == 0 ? status.st_mode & S_IWOTH || (status.st_gid != 0 && status.st_mode & S_IWGRP)
                       : faccessat(root_fd, node + 1, R_OK | W_OK, 0) == 0)
        return 0;
    error_format(err, EACCES, "%s is closed to the user that VMs run as", node);
    return error_remedy(err, "run `sudo chgrp kvm %s && sudo chmod 660 %s`", node, node);
}

int vfio_examine(int root_fd, const char *address, const char *allowed, struct error *err) {
    char target[PATH_MAX];
    int group = vfio_find_group(root_fd, address, err);
    if (group < 0) return -1;
    const char *driver = linked_name(root_fd, address, "driver", target);
    if (strcmp(driver, "vfio-pci") != 0) return refuse_driver(address, driver, err);
    return check_neighbours(root_fd, address, allowed, err) < 0 || check_node(root_fd, group, err) < 0
               ? -1
               : group;
}

uint64_t vfio_pinned_bytes(uint64_t memory_bytes) {
    return memory_bytes + ROM_BYTES;
}

int vfio_check_pinning(uint64_t memory_bytes, struct error *err) {
    struct rlimit limit = {0};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (geteuid() == 0 || limit.rlim_max >= vfio_pinned_bytes(memory_bytes)) return 0;
    error_format(err, ENOMEM,
                 "a sandbox with a device needs %llu MiB locked in memory, and this user may lock %llu MiB",
                 vfio_pinned_bytes(memory_bytes) / MIB, limit.rlim_max / MIB);
    return error_remedy(err,
                        "raise memlock in /etc/security/limits.conf, or LimitMEMLOCK in the service's unit");
}
