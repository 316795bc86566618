/* Queues bytes for a thread that writes them to a descriptor. */
#include "host/cli/outlet.h"

#include "host/cli/worker.h"
#include "protocol/base/buffer.h"
#include <poll.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#define FULL_BYTES (256 * KIB)
#define MOST_OUTLETS 3 /* stdout, stderr and a report */

struct outlet {
    int fd;
    dev_t device;
    ino_t inode;
    bool is_mid_line;
    uv_async_t changed;

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t filled;
    struct buffer queued;
    bool is_writing; /* the thread holds bytes that it took from the queue */
    int failure;
};

static struct outlet outlets[MOST_OUTLETS];
static size_t outlet_count;
static void (*watcher)(void);

/* Returns an errno value, or 0. Whoever shares the descriptor may have made it non-blocking. */
static int write_out(int fd, struct buffer *batch) {
    while (batch->len > 0) {
        ssize_t written = write(fd, buffer_bytes(batch).data, batch->len);
        if (written >= 0)
            buffer_consume(batch, (size_t)written);
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

/* Trades the empty `batch` for the queue, so that the lock is never held across a write. */
static void take_batch(struct outlet *outlet, struct buffer *batch) {
    pthread_mutex_lock(&outlet->lock);
    while (outlet->queued.len == 0) pthread_cond_wait(&outlet->filled, &outlet->lock);
    struct buffer empty = *batch;
    *batch = outlet->queued;
    outlet->queued = empty;
    outlet->is_writing = true;
    pthread_mutex_unlock(&outlet->lock);
    if (batch->len >= FULL_BYTES) uv_async_send(&outlet->changed);
}

static void finish_batch(struct outlet *outlet, int failure) {
    pthread_mutex_lock(&outlet->lock);
    outlet->is_writing = false;
    if (failure) {
        outlet->failure = failure;
        buffer_free(&outlet->queued);
    }
    pthread_mutex_unlock(&outlet->lock);
    uv_async_send(&outlet->changed);
}

static void *keep_writing(void *data) {
    struct outlet *outlet = data;
    struct buffer batch = {0};
    for (int failure = 0; !failure;) {
        take_batch(outlet, &batch);
        failure = write_out(outlet->fd, &batch);
        finish_batch(outlet, failure);
    }
    buffer_free(&batch);
    return NULL;
}

static void on_changed(uv_async_t *changed) {
    (void)changed;
    if (watcher) watcher();
}

struct outlet *outlet_open(int fd, struct error *err) {
    struct stat place;
    if (fstat(fd, &place) < 0) {
        error_format_errno(err, "examine descriptor %d", fd);
        return NULL;
    }
    for (size_t i = 0; i < outlet_count; i++)
        if (outlets[i].device == place.st_dev && outlets[i].inode == place.st_ino) return &outlets[i];
    if (outlet_count == MOST_OUTLETS) {
        error_format(err, EMFILE, "too many outputs");
        return NULL;
    }

    struct outlet *outlet = &outlets[outlet_count];
    *outlet = (struct outlet){
        .fd = fd,
        .device = place.st_dev,
        .inode = place.st_ino,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .filled = PTHREAD_COND_INITIALIZER,
    };
    if (worker_start(keep_writing, outlet, &outlet->changed, on_changed, err) < 0) return NULL;
    outlet_count++;
    return outlet;
}

void outlet_write(struct outlet *outlet, const void *bytes, size_t len) {
    if (len == 0) return;
    outlet->is_mid_line = ((const char *)bytes)[len - 1] != '\n';
    pthread_mutex_lock(&outlet->lock);
    if (!outlet->failure && buffer_append(&outlet->queued, bytes, len) < 0) outlet->failure = ENOMEM;
    pthread_mutex_unlock(&outlet->lock);
    pthread_cond_signal(&outlet->filled);
}

bool outlet_is_full(struct outlet *outlet) {
    pthread_mutex_lock(&outlet->lock);
    bool is_full = outlet->queued.len >= FULL_BYTES;
    pthread_mutex_unlock(&outlet->lock);
    return is_full;
}

bool outlet_is_mid_line(const struct outlet *outlet) {
    return outlet->is_mid_line;
}

int outlet_failure(struct outlet *outlet) {
    pthread_mutex_lock(&outlet->lock);
    int failure = outlet->failure;
    pthread_mutex_unlock(&outlet->lock);
    return failure;
}

static bool is_drained(struct outlet *outlet) {
    pthread_mutex_lock(&outlet->lock);
    bool has_bytes = outlet->queued.len > 0 || outlet->is_writing;
    pthread_mutex_unlock(&outlet->lock);
    return !has_bytes;
}

bool outlets_are_drained(void) {
    for (size_t i = 0; i < outlet_count; i++)
        if (!is_drained(&outlets[i])) return false;
    return true;
}

void outlets_watch(void (*on_change)(void)) {
    watcher = on_change;
}
