/* Whether KVM really works on this machine. */
#include "host/vmm/backend.h"
#include "protocol/base/cleanup.h"
#include <cpuid.h>
#include <fcntl.h>
#include <linux/kvm.h>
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

int kvm_check(struct error *err) {
    if (!cpu_can_virtualise()) {
        error_format(err, ENOTSUP, "KVM cannot work: the CPU shows neither vmx nor svm");
        return error_remedy(
            err, "turn on virtualisation in the firmware, or nested virtualisation if this machine is a VM");
    }
    AUTO_CLOSE int fd = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    if (fd < 0) {
        error_format_errno(err, "open /dev/kvm");
        return error_remedy(
            err, err->code == EACCES
                     ? "run `sudo usermod -aG kvm $USER`, then log in again"
                     : "run `sudo modprobe kvm_intel` or `kvm_amd`; in a container, pass /dev/kvm in");
    }
    if (ioctl(fd, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
        return error_set(err, ENOTSUP, "/dev/kvm does not answer as KVM");
    if (is_open_to_jail(fd)) return 0;
    error_format(err, EACCES, "/dev/kvm is for root alone, and VMs never run as root");
    return error_remedy(err, "run `chgrp kvm /dev/kvm && chmod 660 /dev/kvm`");
}
