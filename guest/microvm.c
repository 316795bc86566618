/* The platform on which the supervisor is a virtual machine's PID 1. */
#include "guest/boot.h"
#include "guest/card.h"
#include "guest/kernel.h"
#include "guest/platform.h"
#include "guest/vsock.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/boot.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/wait.h>

#define POWER_OFF_WAIT_MS 2000

static int boot(struct error *err) {
    if (boot_root(err) < 0) return -1;
    card_raise_loopback();
    /* So that too much memory always ends the same way, in an OOM kill, however it was asked for. */
    write_text_at(AT_FDCWD, "/proc/sys/vm/overcommit_memory", "1");
    /* Free runs of 128 KiB go back to the host. The balloon's driver has just set this to 2 MiB or more. */
    write_text_at(AT_FDCWD, "/sys/module/page_reporting/parameters/page_reporting_order", "5");
    return kernel_was_given(ON_A_BRIDGE) ? card_join_bridge(err) : 0;
}

static void end_all_processes(int number) {
    kill(-1, number);
    for (int waited_ms = 0; waited_ms < POWER_OFF_WAIT_MS;) {
        pid_t pid = waitpid(-1, NULL, WNOHANG);
        if (pid < 0) return;
        if (pid > 0) continue;
        usleep(5000);
        waited_ms += 5;
    }
}

static void power_off(void) {
    end_all_processes(SIGTERM);
    end_all_processes(SIGKILL);
    sync();
    mount(NULL, "/", NULL, MS_REMOUNT | MS_RDONLY, NULL);
    /* kiln's VMM exits on a reset, which unlike a power-off needs no ACPI in the kernel. */
    reboot(kernel_was_started_by_kiln() ? RB_AUTOBOOT : RB_POWER_OFF);
}

const struct platform microvm_platform = {
    .boot = boot,
    .was_started_by_kiln = kernel_was_started_by_kiln,
    .listen = vsock_listen,
    .accept = vsock_accept,
    .power_off = power_off,
    .containment = &cgroup_containment,
    .catcher = &steering_catcher,
};
