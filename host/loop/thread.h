/* Starts a thread beside the loop's. */
#pragma once

#include "protocol/base/error.h"
#include <pthread.h>
#include <signal.h>

/* It takes no signals. With SIGPIPE, SIGXFSZ and SIGTTIN blocked, the calls that would raise them fail
 * instead. */
static inline int thread_start(pthread_t *thread, void *(*work)(void *), void *data, struct error *err) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(thread, NULL, work, data);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = failure;
    return failure ? error_errno(err, "start a thread") : 0;
}
