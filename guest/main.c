/* kiln-init: the supervisor, which runs as PID 1 in each sandbox. */
#include "guest/jobs.h"
#include "guest/link.h"
#include "guest/loop.h"
#include "guest/platform.h"
#include <stdio.h>
#include <unistd.h>

static int supervise(const struct platform *platform, struct error *err) {
    if (platform->boot(err) < 0 || loop_open(err) < 0 || jobs_open(platform->containment, err) < 0 ||
        link_open(platform, err) < 0)
        return -1;
    return loop_run(err);
}

int main(void) {
    if (getpid() != 1) {
        fputs("kiln-init: this program runs as PID 1 in a sandbox; start one with `kiln run`\n", stderr);
        return 1;
    }
    /* If PID 1 exited the kernel would panic, and bury the cause under its own report. */
    struct error err;
    if (supervise(&microvm_platform, &err) < 0) fprintf(stderr, "kiln-init: %s\n", err.message);
    microvm_platform.power_off();
}
