/* Hands the loop chunks of stdin from a thread that reads them. */
#include "host/cli/inlet.h"

#include "host/cli/worker.h"
#include <fcntl.h>
#include <poll.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#define BACKGROUND_RETRY_MS 200

/* The chunk is the loop's while `left` is not zero, and the thread's from the post to `consumed`. */
static struct {
    uint8_t chunk[64 * KIB];
    size_t len;
    atomic_size_t left;
    sem_t consumed;
    atomic_bool has_ended, is_stopped;
    int failure;

    bool is_terminal;
    uv_async_t arrived;
    void (*on_input)(void);
} inlet;

bool inlet_is_null(void) {
    struct stat input, null;
    if ((fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_WRONLY) return true;
    return fstat(STDIN_FILENO, &input) == 0 && S_ISCHR(input.st_mode) && stat("/dev/null", &null) == 0 &&
           input.st_rdev == null.st_rdev;
}

static ssize_t read_chunk(void) {
    for (;;) {
        /* Waiting here rather than in read lets a stopped inlet leave the next line typed alone. */
        struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
        poll(&input, 1, -1);
        if (inlet.is_stopped) return 0;
        ssize_t got = read(STDIN_FILENO, inlet.chunk, sizeof inlet.chunk);
        if (got >= 0) return got;

        /* This thread blocks SIGTTIN, so in the background the read fails instead of stopping kiln. */
        int failure = errno;
        if (failure == EIO && inlet.is_terminal) {
            if (input.revents & POLLHUP) return 0;
            poll(NULL, 0, BACKGROUND_RETRY_MS);
        } else if (failure != EAGAIN && failure != EINTR) {
            inlet.failure = failure;
            return -1;
        }
    }
}

static void *keep_reading(void *data) {
    (void)data;
    for (ssize_t got; (got = read_chunk()) > 0;) {
        inlet.len = (size_t)got;
        inlet.left = (size_t)got;
        uv_async_send(&inlet.arrived);
        TEMP_FAILURE_RETRY(sem_wait(&inlet.consumed));
    }
    inlet.has_ended = true;
    uv_async_send(&inlet.arrived);
    return NULL;
}

static void on_arrived(uv_async_t *arrived) {
    (void)arrived;
    if (!inlet.is_stopped) inlet.on_input();
}

int inlet_start(void (*on_input)(void), struct error *err) {
    inlet.on_input = on_input;
    inlet.is_terminal = isatty(STDIN_FILENO);
    sem_init(&inlet.consumed, 0, 0);
    return worker_start(keep_reading, NULL, &inlet.arrived, on_arrived, err);
}

void inlet_stop(void) {
    inlet.is_stopped = true;
}

struct bytes inlet_peek(void) {
    size_t left = inlet.left;
    return left ? (struct bytes){inlet.chunk + inlet.len - left, left} : (struct bytes){0};
}

void inlet_consume(size_t len) {
    if (len > 0 && atomic_fetch_sub(&inlet.left, len) == len) sem_post(&inlet.consumed);
}

bool inlet_has_ended(int *failure) {
    if (!inlet.has_ended) return false;
    *failure = inlet.failure;
    return true;
}
