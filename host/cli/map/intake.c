#include "host/cli/map/intake.h"

#include "host/cli/map/fingerprint.h"
#include "host/cli/map/same_file.h"
#include "host/cli/status.h"
#include "host/cli/worker.h"
#include <fcntl.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>

static struct {
    int fd;
    bool is_file;
    pthread_mutex_t lock;    /* is held while these two are in use */
    const struct task *task; /* NULL once it is stopped */
    struct journal *journal;
    uint64_t item_count, found_count;

    _Atomic(struct item *) next; /* the loop's, until it posts to `taken` */
    sem_t taken;
    uv_async_t arrived;
    struct error failure;
    atomic_bool has_ended;
} intake = {.lock = PTHREAD_MUTEX_INITIALIZER};

int intake_open(const char *path, struct error *err) {
    intake.fd = strcmp(path, "-") == 0 ? STDIN_FILENO : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    struct stat input;
    bool is_open = intake.fd >= 0 && fstat(intake.fd, &input) == 0;
    if (!is_open || S_ISDIR(input.st_mode)) {
        if (is_open) errno = EISDIR;
        error_format_errno(err, "read the input %s", path);
        return error_remedy(err, "name a JSON Lines file before the command, or - for stdin");
    }
    intake.is_file = S_ISREG(input.st_mode);
    if (!intake.is_file || !file_is_open_as(&input, STDOUT_FILENO)) return 0;
    error_format(err, EINVAL, "the results would go into the input %s", path);
    return error_remedy(err, "send them to another file");
}

int intake_survey(struct journal *journal, uint64_t *count, struct error *err) {
    if (!intake.is_file) return 0;
    off_t start = lseek(intake.fd, 0, SEEK_CUR);
    AUTO(lines_free) struct lines lines = {.fd = intake.fd};
    uint64_t found_count = 0;
    int status;
    for (struct line line; (status = lines_next(&lines, &line, err)) > 0; (*count)++) {
        int entry = journal_find(journal, &line, NULL, err);
        if (entry < 0) return -1;
        found_count += entry != JOURNAL_NOTHING;
    }
    if (status < 0 || journal_check_count(journal, found_count, err) < 0) return -1;
    return lseek(intake.fd, start, SEEK_SET) < 0 ? error_errno(err, "read the input") : 0;
}

/* ---- The thread ---- */

static int fill_item(struct item *item, const struct line *line, struct error *err) {
    int entry = journal_find(intake.journal, line, &item->result, err);
    if (entry < 0) return -1;
    intake.found_count += entry != JOURNAL_NOTHING;
    item->place = intake.item_count++;
    item->is_replayed =
        entry == JOURNAL_SUCCESS || (entry == JOURNAL_FAILURE && !intake.task->settings->map.retries_failed);
    if (item->is_replayed) {
        item->last.outcome.result.exit_code = entry == JOURNAL_SUCCESS ? 0 : STATUS_FAILED;
    } else {
        buffer_free(&item->result);
        item->digest = fingerprint_bytes(line->text);
        item_read(item, line, intake.task);
    }
    return 0;
}

static int hand_over(const struct line *line, struct error *err) {
    struct item *item = item_new(line);
    if (!item) return error_no_memory(err);
    if (fill_item(item, line, err) < 0) {
        item_free(item);
        return -1;
    }
    intake.next = item;
    return 1;
}

/* Returns 1 if it has made an item, and 0 if there will be no more. */
static int read_item(struct lines *lines, struct error *err) {
    struct line line;
    int status = lines_next(lines, &line, err);
    pthread_mutex_lock(&intake.lock);
    if (!intake.task)
        status = 0;
    else if (status >= 0)
        status =
            status ? hand_over(&line, err) : journal_check_count(intake.journal, intake.found_count, err);
    pthread_mutex_unlock(&intake.lock);
    return status;
}

static void *keep_reading(void *data) {
    (void)data;
    AUTO(lines_free) struct lines lines = {.fd = intake.fd};
    struct error err;
    int status;
    while ((status = read_item(&lines, &err)) > 0) {
        uv_async_send(&intake.arrived);
        TEMP_FAILURE_RETRY(sem_wait(&intake.taken));
    }
    if (status < 0) intake.failure = err;
    intake.has_ended = true;
    uv_async_send(&intake.arrived);
    return NULL;
}

int intake_start(const struct task *task, struct journal *journal, struct error *err) {
    intake.task = task;
    intake.journal = journal;
    sem_init(&intake.taken, 0, 0);
    return worker_start(keep_reading, NULL, &intake.arrived, NULL, err);
}

void intake_stop(void) {
    pthread_mutex_lock(&intake.lock);
    intake.task = NULL;
    pthread_mutex_unlock(&intake.lock);
}

bool intake_has_item(void) {
    return intake.next;
}

struct item *intake_take(void) {
    struct item *item = atomic_exchange(&intake.next, NULL);
    sem_post(&intake.taken);
    return item;
}

bool intake_has_ended(const struct error **failure) {
    if (!intake.has_ended) return false;
    *failure = intake.failure.code ? &intake.failure : NULL;
    return true;
}
