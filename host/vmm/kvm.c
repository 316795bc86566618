/* Whether KVM really works on this machine. */
#include "host/vmm/kvm.h"

#include "host/vmm/backend.h"
#include "protocol/base/cleanup.h"
#include <cpuid.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/kvm.h>
#include <pwd.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

/* Some cloud VMs have a /dev/kvm without either flag, and a stock guest dies on it. */
static bool cpu_can_virtualise(void) {
    enum { VMX = 1 << 5, SVM = 1 << 2 };
    unsigned eax, ebx, ecx, edx;
    return (__get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & VMX) ||
           (__get_cpuid(0x80000001, &eax, &ebx, &ecx, &edx) && ecx & SVM);
}

/* Root's jail runs as another user, which is given the device's group unless that is root's too. */
static bool is_open_to_jail(int fd) {
    struct stat status;
    if (geteuid() != 0) return true;
    return fstat(fd, &status) == 0 &&
           (status.st_mode & S_IWOTH || (status.st_gid != 0 && status.st_mode & S_IWGRP));
}

#define OPEN_TO_GROUP "sudo groupadd -rf kvm && sudo chgrp kvm /dev/kvm && sudo chmod 660 /dev/kvm"

void kvm_name_remedy(const struct kvm_access *access, struct error *err) {
    if (access->gid == 0 || (access->mode & (S_IRGRP | S_IWGRP)) != (S_IRGRP | S_IWGRP))
        error_format_remedy(err, "run `" OPEN_TO_GROUP " && sudo usermod -aG kvm $USER`, then log in again");
    else if (!access->group)
        error_format_remedy(err, "join group %u, which owns /dev/kvm; for a container, pass `--group-add %u`",
                            access->gid, access->gid);
    else if (access->is_member)
        error_format_remedy(
            err, "log in again, or run `newgrp %s`: this login is older than your place in that group",
            access->group);
    else
        error_format_remedy(err, "run `sudo usermod -aG %s $USER`, then log in again", access->group);
}

static bool is_member(const struct group *group) {
    char strings[4096];
    struct passwd account, *user = NULL;
    if (getpwuid_r(geteuid(), &account, strings, sizeof strings, &user) != 0 || !user) return false;
    for (char **name = group->gr_mem; *name; name++)
        if (strcmp(*name, user->pw_name) == 0) return true;
    return false;
}

static int explain_failed_open(struct error *err) {
    error_format_errno(err, "open /dev/kvm");
    struct stat device;
    if (err->code != EACCES || stat("/dev/kvm", &device) < 0)
        return error_remedy(err,
                            "run `sudo modprobe kvm_intel` or `kvm_amd`; in a container, pass /dev/kvm in");

    char strings[16384];
    struct group entry, *group = NULL;
    getgrgid_r(device.st_gid, &entry, strings, sizeof strings, &group);
    kvm_name_remedy(&(struct kvm_access){device.st_mode, device.st_gid, group ? group->gr_name : NULL,
                                         group && is_member(group)},
                    err);
    return -1;
}

int kvm_check(struct error *err) {
    if (!cpu_can_virtualise()) {
        error_format(err, ENOTSUP, "KVM cannot work: the CPU shows neither vmx nor svm");
        return error_remedy(
            err, "turn on virtualisation in the firmware, or nested virtualisation if this machine is a VM");
    }
    AUTO_CLOSE int fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    if (fd < 0) return explain_failed_open(err);
    if (ioctl(fd, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
        return error_set(err, ENOTSUP, "/dev/kvm does not answer as KVM");
    if (is_open_to_jail(fd)) return 0;
    error_format(err, EACCES, "/dev/kvm is for root alone, and VMs never run as root");
    return error_remedy(err, "run `" OPEN_TO_GROUP "`");
}
