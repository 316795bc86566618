/* An upload goes through its stages in order, and after a failure straight to the last.
 *
 *   RECEIVING -> RECEIVED -> WRITTEN -> CHECKING -> CHECKED -> FILING
 *
 * While a thread or the builder has it, it is busy, and a failure waits for that. */
#include "host/service/builds/upload.h"

#include "host/build/client/builder.h"
#include "host/service/builds/upload_store.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#define CHUNK_BYTES (256 * KIB)
#define MAX_OWN_UPLOADS 256 /* the JavaScript SDK sends all of a build's at once */
#define MAX_UPLOADS 512
#define MAX_OWN_CHECKS 2
#define MAX_CHECKS 4
#define DRAFT_DIGITS 24
#define LESS_REMEDY "copy less in one step, or list what is not needed in .dockerignore"

enum stage { RECEIVING, RECEIVED, WRITTEN, CHECKING, CHECKED, FILING };

struct upload {
    struct yard *yard;
    struct list in_yard;
    char owner[KEY_NAME_BYTES + 1], hash[MAX_HASH_BYTES + 1], draft[PATH_MAX];
    enum stage stage;
    bool is_busy;
    struct error failure;
    uint64_t received_bytes;
    struct buffer arriving;
    struct builder *checker;
    struct alarm *deadline; /* of its check */
    const struct upload_events *events;
    void *data;

    /* These are the thread's while it is busy. */
    uv_work_t work;
    int fd;
    struct buffer leaving;
    bool is_last, is_wanted;
    struct error trouble;
};

static void advance(struct upload *upload);

static void fail(struct upload *upload, const struct error *failure) {
    if (!upload->failure.code) upload->failure = *failure;
    if (upload->checker) builder_cancel(upload->checker);
}

/* ---- Off the loop ---- */

static void write_now(uv_work_t *work) {
    struct upload *upload = work->data;
    if (admission_check_disk(&upload->yard->service->admission, &upload->trouble) < 0) return;
    if (upload->fd < 0 && make_parent_folders(upload->draft, 0700) == 0)
        upload->fd = open(upload->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (upload->fd < 0 ||
        write_all(upload->fd, buffer_bytes(&upload->leaving).data, upload->leaving.len) < 0 ||
        (upload->is_last && fdatasync(upload->fd) < 0))
        error_format_errno(&upload->trouble, "store the upload");
}

static void file_now(uv_work_t *work) {
    struct upload *upload = work->data;
    if (!upload->is_wanted ||
        upload_store_add(upload->yard, upload->owner, upload->hash, upload->draft, &upload->trouble) < 0)
        unlink(upload->draft);
    close_fd(&upload->fd);
}

static void conclude(struct upload *upload) {
    struct service *service = upload->yard->service;
    list_remove(&upload->in_yard);
    upload->events->on_done(upload->data, upload->failure.code ? &upload->failure : NULL);
    buffer_free(&upload->arriving);
    free(upload);
    service_release(service);
}

static void on_worked(uv_work_t *work, int status) {
    (void)status;
    struct upload *upload = work->data;
    upload->is_busy = false;
    buffer_free(&upload->leaving);
    if (upload->trouble.code) fail(upload, &upload->trouble);
    if (upload->stage == FILING) {
        conclude(upload);
        return;
    }
    if (upload->is_last) upload->stage = WRITTEN;
    advance(upload);
    if (upload->stage == RECEIVING) upload->events->on_room(upload->data);
}

static void set_to_work(struct upload *upload, uv_work_cb work) {
    upload->is_busy = true;
    uv_queue_work(upload->yard->service->loop, &upload->work, work, on_worked);
}

/* ---- The check ---- */

static void on_checked(void *data, json_t *result, const struct error *failure) {
    (void)result;
    struct upload *upload = data;
    upload->checker = NULL;
    alarm_close(&upload->deadline);
    upload->is_busy = false;
    upload->stage = CHECKED;
    if (failure) {
        struct error refusal = *failure;
        yard_hide_folders(upload->yard, refusal.message);
        refusal.code = failure->code == ECONNABORTED ? EIO : EINVAL;
        error_format_context(&refusal, "the upload is refused");
        fail(upload, &refusal);
    }
    LIST_EACH (struct upload, other, &upload->yard->incoming, in_yard) advance(other);
}

static bool may_be_checked(const struct upload *upload) {
    size_t all = 0, own = 0;
    LIST_EACH (struct upload, other, &upload->yard->incoming, in_yard) {
        if (other->stage != CHECKING) continue;
        all++;
        own += strcmp(other->owner, upload->owner) == 0;
    }
    return all < MAX_CHECKS && own < MAX_OWN_CHECKS;
}

static void on_deadline(void *data) {
    struct upload *upload = data;
    struct error late;
    error_format(&late, EMSGSIZE, "the archive could not be read through in %g s (--build-timeout)",
                 (double)upload->yard->service->terms->builds.timeout_ms / 1000);
    error_format_remedy(&late, LESS_REMEDY);
    fail(upload, &late);
}

static void check(struct upload *upload) {
    static const struct builder_events events = {.on_done = on_checked};
    const struct service *service = upload->yard->service;
    json_auto_t *task = yard_new_task(upload->yard, "check");
    struct error err = NO_MEMORY;
    if (json_object_set_new(task, "path", json_string(upload->draft)) < 0 ||
        builder_start(service->loop, service->broker, task, &events, upload, &upload->checker, &err) < 0) {
        service_note(service, "%s", err.message);
        fail(upload,
             &(struct error){EIO, "the server cannot run its builder", "its log tells the operator why"});
        return;
    }
    upload->deadline = alarm_open(service->loop, on_deadline, upload);
    if (upload->deadline)
        alarm_set(upload->deadline, service->terms->builds.timeout_ms);
    else
        fail(upload, &NO_MEMORY);
    upload->stage = CHECKING;
    upload->is_busy = true;
}

/* ---- Its course ---- */

static void advance(struct upload *upload) {
    if (!upload->failure.code && upload->stage == WRITTEN && may_be_checked(upload)) check(upload);
    if (upload->is_busy) return;
    if (upload->failure.code || upload->stage == CHECKED) {
        upload->stage = FILING;
        upload->is_wanted = !upload->failure.code;
        set_to_work(upload, file_now);
    } else if (upload->stage == RECEIVED || upload->arriving.len == CHUNK_BYTES) {
        upload->is_last = upload->stage == RECEIVED;
        upload->leaving = upload->arriving;
        upload->arriving = (struct buffer){0};
        set_to_work(upload, write_now);
    }
}

static int check_size(const struct yard *yard, uint64_t bytes, struct error *err) {
    uint64_t most_bytes = yard->service->terms->builds.max_upload_bytes;
    if (bytes <= most_bytes) return 0;
    error_format(err, EMSGSIZE, "the archive is over the limit of %" PRIu64 " bytes (--max-upload)",
                 most_bytes);
    return error_remedy(err, LESS_REMEDY);
}

size_t upload_add(struct upload *upload, struct bytes bytes) {
    size_t taken = 0;
    while (taken < bytes.len && !upload->failure.code && upload->arriving.len < CHUNK_BYTES) {
        size_t len = MIN(bytes.len - taken, CHUNK_BYTES - upload->arriving.len);
        struct error err = NO_MEMORY;
        if (check_size(upload->yard, upload->received_bytes += len, &err) < 0 ||
            buffer_append(&upload->arriving, bytes.data + taken, len) < 0)
            fail(upload, &err);
        taken += len;
        advance(upload);
    }
    return taken;
}

void upload_end(struct upload *upload) {
    if (upload->stage == RECEIVING) upload->stage = RECEIVED;
    advance(upload);
}

void upload_cancel(struct upload *upload) {
    fail(upload, &STOPPING_ERROR); /* only a client of a server that stops is still there to hear it */
    advance(upload);
}

void uploads_cancel(struct yard *yard) {
    LIST_EACH (struct upload, upload, &yard->incoming, in_yard) upload_cancel(upload);
}

static int check_count(struct yard *yard, const char *owner, struct error *err) {
    size_t all = 0, own = 0;
    LIST_EACH (struct upload, upload, &yard->incoming, in_yard) {
        all++;
        own += strcmp(upload->owner, owner) == 0;
    }
    if (all < MAX_UPLOADS && own < MAX_OWN_UPLOADS) return 0;
    error_format(err, EAGAIN, "the server takes %d uploads at once from each owner, and %d in all",
                 MAX_OWN_UPLOADS, MAX_UPLOADS);
    return error_remedy(err, "try again shortly");
}

struct upload *upload_open(struct yard *yard, struct permit permit, uint64_t announced_bytes,
                           const struct upload_events *events, void *data, struct error *err) {
    char name[DRAFT_DIGITS + 1];
    if (yard_check_open(yard, err) < 0 || check_size(yard, announced_bytes, err) < 0 ||
        check_count(yard, permit.owner, err) < 0 || random_text(name, sizeof name, err) < 0)
        return NULL;
    struct upload *upload = malloc(sizeof *upload);
    *err = NO_MEMORY;
    if (!upload) return NULL;
    *upload = (struct upload){yard, .events = events, .data = data, .work.data = upload, .fd = -1};
    text_format(upload->owner, sizeof upload->owner, "%s", permit.owner);
    text_format(upload->hash, sizeof upload->hash, "%s", permit.hash);
    text_format(upload->draft, sizeof upload->draft, "%s/%s", yard->drafts, name);
    list_append(&yard->incoming, &upload->in_yard);
    service_hold(yard->service);
    return upload;
}

/* ---- Looking one up ---- */

struct inquiry {
    uv_fs_t request;
    void (*done)(void *data, bool is_present);
    void *data;
};

static void on_touched(uv_fs_t *request) {
    AUTO_FREE struct inquiry *inquiry = CONTAINER_OF(request, struct inquiry, request);
    inquiry->done(inquiry->data, request->result == 0);
    uv_fs_req_cleanup(request);
}

void upload_look_up(struct yard *yard, const char *owner, const char *hash,
                    void (*done)(void *data, bool is_present), void *data) {
    char path[PATH_MAX];
    struct inquiry *inquiry = malloc(sizeof *inquiry);
    double now_s = (double)time_now_ms() / 1000;
    upload_path(path, yard, owner, hash);
    if (inquiry) *inquiry = (struct inquiry){.done = done, .data = data};
    if (inquiry && uv_fs_utime(yard->service->loop, &inquiry->request, path, now_s, now_s, on_touched) == 0)
        return;
    free(inquiry);
    done(data, false);
}
