#include "guest/card.h"

#include "guest/kernel.h"
#include "protocol/base/cleanup.h"
#include <net/if.h>
#include <spawn.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define CARD "eth0"

static int raise_device(struct ifreq request) {
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (ioctl(fd, SIOCGIFFLAGS, &request) < 0) return -1;
    request.ifr_flags |= IFF_UP;
    return ioctl(fd, SIOCSIFFLAGS, &request);
}

void card_raise_loopback(void) {
    raise_device((struct ifreq){.ifr_name = "lo"});
}

int card_join_bridge(struct error *err) {
    if (if_nametoindex(CARD) == 0) kernel_probe_module("virtio_net");
    if (raise_device((struct ifreq){.ifr_name = CARD}) < 0)
        return kernel_lacks(
            "CONFIG_VIRTIO_NET; if it is kiln's, remove .kernels from the images to build it anew", err);
    pid_t pid;
    char *const argv[] = {"/sbin/udhcpc", "-i", CARD, "--background", "--retries=8", "--timeout=1", NULL};
    if (posix_spawn(&pid, argv[0], NULL, NULL, argv,
                    (char *[]){"PATH=/usr/sbin:/usr/bin:/sbin:/bin", NULL}) == 0)
        waitpid(pid, NULL, 0);
    return 0;
}
