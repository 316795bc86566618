/* kiln-init: the supervisor, which runs in each sandbox as PID 1 or as a service. */
#include "guest/jobs.h"
#include "guest/link.h"
#include "guest/loop.h"
#include "guest/platform.h"
#include "guest/secret.h"
#include "protocol/boot.h"
#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

const struct platform *platform;

/* A kernel with no console starts its first process with no descriptors, and jobs' pipes must not land there.
 */
static void fill_stdio(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0) return;
}

static int supervise(struct error *err) {
    prctl(PR_SET_NAME, "kiln-init"); /* the kernel starts it as "init" */
    umask(022);
    /* Else each job's buffers would be mapped and faulted in anew. An idle link gives them back. */
    mallopt(M_MMAP_THRESHOLD, 2 * MIB);
    mallopt(M_TRIM_THRESHOLD, 4 * MIB);
    /* Enough for the pipes of MAX_JOBS jobs, which inherit it. */
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){.rlim_cur = 16 * KIB, .rlim_max = 512 * KIB});
    if (platform->boot(err) < 0) return -1;
    fill_stdio();
    if (secret_load(err) < 0 || loop_open(err) < 0 || jobs_open(platform->containment, err) < 0 ||
        link_open(err) < 0)
        return -1;
    return loop_run(err);
}

int main(int argc, char **argv) {
    bool is_init = getpid() == 1;
    if (!is_init && (argc != 2 || strcmp(argv[1], "--service") != 0)) {
        fputs("kiln-init: this program runs inside a VM, as PID 1 or as a service; see `kiln image bake`\n",
              stderr);
        return 1;
    }
    platform = !is_init ? &service_platform : getenv(IN_GVISOR) ? &gvisor_platform : &microvm_platform;
    struct error err;
    bool has_failed = supervise(&err) < 0;
    if (has_failed) fprintf(stderr, "kiln-init: %s\n", err.message);
    /* If PID 1 exited the kernel would panic, and bury the cause under its own report. */
    if (is_init || !has_failed) platform->power_off();
    return has_failed;
}
