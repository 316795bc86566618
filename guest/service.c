/* The platform on which the supervisor is a service of systemd, which has booted the VM and delegated a
 * cgroup to it. */
#include "guest/kernel.h"
#include "guest/platform.h"
#include "guest/vsock.h"
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#define SYSTEMD_POWER_OFF (SIGRTMIN + 4)

static int boot(struct error *err) {
    return prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 ? error_errno(err, "become a reaper") : 0;
}

static void power_off(void) {
    kill(1, SYSTEMD_POWER_OFF);
}

const struct platform service_platform = {
    .boot = boot,
    .was_started_by_kiln = kernel_was_started_by_kiln,
    .listen = vsock_listen,
    .accept = vsock_accept,
    .power_off = power_off,
    .containment = &cgroup_containment,
    .catcher = &steering_catcher,
};
