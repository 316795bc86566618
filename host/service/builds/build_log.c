#include "host/service/builds/build_log.h"

#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#define FIRST_LINE "kiln build log 1\n"
#define TAIL_BYTES (8 * KIB)
#define OWN_BYTES (256 * KIB) /* beyond the limit, for kiln's words and the ends of outputs */
#define MAX_READERS 64

/* ---- Entries ---- */

static void append(struct buffer *lines, enum log_level level, const char *step, const char *text) {
    AUTO_FREE char *line = NULL;
    int len = asprintf(&line, "%" PRId64 "\t%d\t%s\t%.*s\n", time_now_ms(), level, step,
                       (int)strcspn(text, "\n"), text);
    if (len < 0)
        line = NULL;
    else
        buffer_append(lines, line, (size_t)len);
}

static struct bytes take_until(struct bytes *rest, char end) {
    const uint8_t *found = rest->len ? memchr(rest->data, end, rest->len) : NULL;
    struct bytes taken = {rest->data, found ? (size_t)(found - rest->data) : rest->len};
    *rest = found ? (struct bytes){found + 1, rest->len - taken.len - 1} : (struct bytes){0};
    return taken;
}

static int64_t take_number(struct bytes *rest) {
    struct bytes digits = take_until(rest, '\t');
    uint64_t number = 0;
    for (size_t i = 0; i < digits.len; i++) number = number * 10 + (digits.data[i] & 15);
    return (int64_t)(number & INT64_MAX);
}

bool log_next(struct bytes *lines, struct log_entry *entry) {
    if (lines->len == 0) return false;
    struct bytes line = take_until(lines, '\n');
    entry->time_ms = take_number(&line);
    int64_t level = take_number(&line);
    entry->level = (enum log_level)MIN(level, LEVEL_ERROR);
    entry->step = take_until(&line, '\t');
    entry->message = line;
    return true;
}

void log_add(struct build_log *log, enum log_level level, const char *step, const char *text) {
    if (log->lines.len < log->max_bytes + OWN_BYTES || level == LEVEL_ERROR)
        append(&log->lines, level, step, text);
}

void log_add_output(struct build_log *log, const char *step, const char *text) {
    append(log->lines.len < log->max_bytes ? &log->lines : &log->tail, LEVEL_INFO, step, text);
    for (; log->tail.len > TAIL_BYTES; log->left_out++) {
        struct bytes rest = buffer_bytes(&log->tail);
        buffer_consume(&log->tail, take_until(&rest, '\n').len + 1);
    }
}

void log_end_step(struct build_log *log, const char *step) {
    char note[100];
    snprintf(note, sizeof note, "%" PRIu64 " lines are left out here, as the log is full (--build-log)",
             log->left_out);
    if (log->left_out) log_add(log, LEVEL_WARN, step, note);
    if (log->tail.len && log->lines.len < log->max_bytes + OWN_BYTES)
        buffer_append(&log->lines, buffer_bytes(&log->tail).data, log->tail.len);
    buffer_free(&log->tail);
    log->left_out = 0;
}

void log_free(struct build_log *log) {
    buffer_free(&log->lines);
    buffer_free(&log->tail);
}

/* ---- Files ---- */

struct trip {
    uv_work_t work;
    struct yard *yard;
    char path[PATH_MAX];
    struct bytes lines; /* to write, or that were read */
    struct buffer content;
    struct error failure;
    yard_done *on_saved;
    log_read *on_read;
    void *data;
};

static void write_now(uv_work_t *work) {
    struct trip *trip = work->data;
    make_parent_folders(trip->path, 0700);
    AUTO_CLOSE int fd = open(trip->path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || write_all(fd, FIRST_LINE, strlen(FIRST_LINE)) < 0 ||
        write_all(fd, trip->lines.data, trip->lines.len) < 0)
        error_format_errno(&trip->failure, "write a build's log");
}

static void read_now(uv_work_t *work) {
    struct trip *trip = work->data;
    AUTO_CLOSE int fd = open(trip->path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd < 0 ? -1 : 1;
    while (got > 0) got = buffer_read(&trip->content, fd, 256 * KIB);
    struct bytes content = buffer_bytes(&trip->content);
    size_t skipped = strlen(FIRST_LINE);
    if (got < 0 && errno != ENOENT)
        error_format(&trip->failure, EIO, "the server cannot read the build's log: %m");
    else if (content.len >= skipped && memcmp(content.data, FIRST_LINE, skipped) == 0)
        trip->lines = (struct bytes){content.data + skipped, content.len - skipped};
}

static void on_back(uv_work_t *work, int status) {
    (void)status;
    AUTO_FREE struct trip *trip = work->data;
    const struct error *failure = trip->failure.code ? &trip->failure : NULL;
    if (trip->on_read) {
        trip->yard->log_readers--;
        trip->on_read(trip->data, trip->lines, failure);
    } else {
        trip->on_saved(trip->data, failure);
    }
    buffer_free(&trip->content);
    service_release(trip->yard->service);
}

static bool set_out(struct trip plan, const char *id, uv_work_cb work) {
    struct trip *trip = malloc(sizeof *trip);
    if (!trip) return false;
    *trip = plan;
    trip->work.data = trip;
    text_format(trip->path, sizeof trip->path, "%s/%s", plan.yard->logs, id);
    service_hold(plan.yard->service);
    uv_queue_work(plan.yard->service->loop, &trip->work, work, on_back);
    return true;
}

void log_save(struct yard *yard, const char *id, const struct build_log *log, yard_done *done, void *data) {
    if (!set_out(
            (struct trip){.yard = yard, .lines = buffer_bytes(&log->lines), .on_saved = done, .data = data},
            id, write_now))
        done(data, &NO_MEMORY);
}

void log_load(struct yard *yard, const char *id, log_read *done, void *data) {
    static const struct error busy = {EAGAIN, "the server is reading too many builds' logs",
                                      "try again shortly"};
    if (yard->log_readers >= MAX_READERS)
        done(data, (struct bytes){0}, &busy);
    else if (set_out((struct trip){.yard = yard, .on_read = done, .data = data}, id, read_now))
        yard->log_readers++;
    else
        done(data, (struct bytes){0}, &NO_MEMORY);
}
