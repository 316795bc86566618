#include "host/broker/reaper.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/macros.h"
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <sys/wait.h>

#define STACK_BYTES (256 * KIB)

static void *reap(void *data) {
    AUTO_FREE int *held = data;
    AUTO_CLOSE int fd = *held;
    fcntl(fd, F_SETFL, 0); /* libuv has made it non-blocking */
    TEMP_FAILURE_RETRY(waitid(P_PIDFD, (id_t)fd, &(siginfo_t){0}, WEXITED));
    return NULL;
}

void reap_later(int process_fd) {
    int *fd = malloc(sizeof *fd);
    if (!fd) return;
    sigset_t all;
    sigfillset(&all);
    AUTO(pthread_attr_destroy) pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setsigmask_np(&attributes, &all); /* signals are the caller's */
    *fd = fcntl(process_fd, F_DUPFD_CLOEXEC, 0);
    if (*fd >= 0 && pthread_create(&(pthread_t){0}, &attributes, reap, fd) == 0) return;
    close_fd(fd);
    free(fd);
}
