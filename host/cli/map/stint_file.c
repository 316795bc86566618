/* Moves, writes, finds and removes files in a server's sandbox. The host's disk is used on libuv's pool. */
#include "host/cli/map/rental.h"
#include "protocol/tree/pack.h"
#include "protocol/tree/unpack.h"

#define ENVD_PORT "49983"
#define BACKLOG_BYTES (512 * KIB)
#define GET_LIMIT_IN_DISKS 4 /* as for kiln_file_get */

struct file_stint {
    struct stint stint;
    struct kiln_file_options options; /* its texts are the item's or the task's, and so last */
    bool must_rewind, has_reply_ended;
    uv_work_t work;

    /* The pool's, while the stint is busy. */
    struct packer packer;
    struct unpacker unpacker;
    bool is_packer_open, is_unpacker_open;
    struct buffer records;
    int status; /* of the last piece of work: below 0 for a failure, and for a put 0 after the last record */
    struct error failure;
};

static struct file_stint *file_of(struct dealing *dealing) {
    return CONTAINER_OF(dealing, struct file_stint, stint.dealing);
}

static void do_aside(struct file_stint *file, uv_work_cb work, uv_after_work_cb then) {
    file->work.data = file;
    file->stint.is_busy = true;
    uv_queue_work(uv_default_loop(), &file->work, work, then);
}

static void succeed(struct file_stint *file) {
    stint_finish(&file->stint, (struct kiln_result){0}, NULL);
}

static void on_try(struct dealing *dealing) {
    stint_set_deadline(&file_of(dealing)->stint, file_of(dealing)->options.timeout_ms);
}

static void on_answer(struct dealing *dealing) {
    if (dealing->call.failure.code)
        stint_blame(&file_of(dealing)->stint);
    else
        succeed(file_of(dealing));
}

/* Here 404 is the usual answer. If it was about the sandbox, the next stint finds that out. */
static void on_stat_answer(struct dealing *dealing) {
    if (dealing->call.status == 404)
        stint_fail(&file_of(dealing)->stint, KILN_FAILED, &dealing->call.failure);
    else
        on_answer(dealing);
}

/* ---- A put ---- */

static void pack(uv_work_t *work) {
    struct file_stint *file = work->data;
    file->status =
        file->is_packer_open ? 0 : packer_open(&file->packer, file->options.other_path, &file->failure);
    file->is_packer_open = true;
    if (file->status == 0) file->status = packer_next(&file->packer, &file->records, &file->failure);
}

static void on_packed(uv_work_t *work, int status);

static void send_records(struct dealing *dealing) {
    struct file_stint *file = file_of(dealing);
    struct call *call = &dealing->call;
    if (file->stint.is_busy || file->stint.is_over || !call->fetch) return;
    if (file->must_rewind) {
        if (file->is_packer_open) packer_close(&file->packer);
        file->is_packer_open = file->must_rewind = false;
        buffer_free(&file->records);
        file->status = 1;
    }
    call_write(call, buffer_bytes(&file->records));
    buffer_consume(&file->records, file->records.len);
    if (file->status == 0)
        call_end_body(call);
    else if (call_backlog(call) < BACKLOG_BYTES)
        do_aside(file, pack, on_packed);
}

static void on_packed(uv_work_t *work, int status) {
    (void)status;
    struct file_stint *file = work->data;
    if (!stint_come_back(&file->stint)) return;
    if (file->status < 0)
        stint_fail(&file->stint, KILN_FAILED, &file->failure);
    else
        send_records(&file->stint.dealing);
}

static void on_put_try(struct dealing *dealing) {
    on_try(dealing);
    file_of(dealing)->must_rewind = true;
    send_records(dealing);
}

static void on_put_answer(struct dealing *dealing) {
    struct file_stint *file = file_of(dealing);
    struct error err;
    if (!dealing->call.failure.code && !file->stint.is_busy && packer_check_complete(&file->packer, &err) < 0)
        stint_fail(&file->stint, KILN_FAILED, &err);
    else
        on_answer(dealing);
}

/* ---- A get ---- */

static void unpack(uv_work_t *work) {
    struct file_stint *file = work->data;
    file->status = unpacker_feed(&file->unpacker, &file->records, &file->failure);
}

/* The guest packs what it can read, and only then fails; a reply that has begun can only break off. */
static void conclude_get(struct file_stint *file) {
    struct stint *stint = &file->stint;
    bool has_failed = stint->dealing.call.failure.code;
    if (has_failed && !file->unpacker.finished)
        stint_blame(stint);
    else if (has_failed)
        stint_fail(stint, KILN_FAILED,
                   &(struct error){EIO, "copied only what could be read",
                                   "`kiln audit --kind file` says what was not"});
    else if (!file->unpacker.finished)
        stint_fail(stint, KILN_FAILED, &(struct error){EPROTO, "the guest cut the copy short", ""});
    else
        succeed(file);
}

static void on_unpacked(uv_work_t *work, int status);

static void take_records(struct dealing *dealing) {
    struct file_stint *file = file_of(dealing);
    struct call *call = &dealing->call;
    if (file->stint.is_busy || file->stint.is_over) return;
    struct bytes received = buffer_bytes(&call->received);
    if (received.len == 0 || call->status / 100 != 2) {
        if (file->has_reply_ended) conclude_get(file);
    } else if (buffer_append(&file->records, received.data, received.len) < 0) {
        stint_fail(&file->stint, KILN_FAILED, &NO_MEMORY);
    } else {
        buffer_consume(&call->received, received.len);
        call_make_room(call);
        do_aside(file, unpack, on_unpacked);
    }
}

static void on_unpacked(uv_work_t *work, int status) {
    (void)status;
    struct file_stint *file = work->data;
    if (!stint_come_back(&file->stint)) return;
    if (file->status < 0)
        stint_fail(&file->stint, KILN_FAILED, &file->failure);
    else
        take_records(&file->stint.dealing);
}

static void on_get_answer(struct dealing *dealing) {
    file_of(dealing)->has_reply_ended = true;
    take_records(dealing);
}

/* ---- All of them ---- */

static void on_deadline(struct stint *stint) {
    struct error err;
    error_format(&err, ETIMEDOUT, "it was not done after %g s",
                 (double)file_of(&stint->dealing)->options.timeout_ms / 1000);
    stint_fail(stint, KILN_TIMEOUT, &err);
}

static void on_done(struct stint *stint, const struct kiln_result *result) {
    struct file_stint *file = file_of(&stint->dealing);
    if (file->is_packer_open) packer_close(&file->packer);
    if (file->is_unpacker_open) unpacker_close(&file->unpacker);
    buffer_free(&file->records);
    file->options.on_done(NULL, result, file->options.data);
}

#define KIND(...) \
    { sizeof(struct file_stint), {__VA_ARGS__, .on_pause = stint_on_pause}, on_deadline, on_done }

static const struct way {
    struct stint_kind kind;
    const char *method, *path;
    const char *type; /* of a streamed body */
    bool is_e2b;
} ways[] = {
    [FILE_PUT] = {KIND(.on_end = on_put_answer, send_records, on_put_try), "PUT", SANDBOX "/tree",
                  .type = "application/vnd.kiln.tree"},
    [FILE_GET] = {KIND(.on_end = on_get_answer, take_records, on_try), "GET", .path = SANDBOX "/tree"},
    [FILE_WRITE] = {KIND(.on_end = on_answer, .on_try = on_try), "POST", "/files", "application/octet-stream",
                    .is_e2b = true},
    [FILE_STAT] = {KIND(.on_end = on_stat_answer, .on_try = on_try), "POST", "/filesystem.Filesystem/Stat",
                   .is_e2b = true},
    [FILE_REMOVE] = {KIND(.on_end = on_answer, .on_try = on_try), "POST", "/filesystem.Filesystem/Remove",
                     .is_e2b = true},
};

int stint_file(struct berth *berth, enum file_deed deed, const struct kiln_file_options *options,
               kiln_error *cause) {
    const struct way *way = &ways[deed];
    struct file_stint *file = stint_open(berth, &way->kind, cause);
    if (!file) return -1;
    struct stint *stint = &file->stint;
    struct dealing *dealing = &stint->dealing;
    bool has_path_in_body = way->is_e2b && !way->type;
    file->options = *options;
    dealing->request = (struct request){
        way->method,
        way->path,
        {stint->rental->id},
        {{"path", has_path_in_body ? NULL : options->path},
         {way->is_e2b ? "username" : "user", options->user}},
        .headers[2] = {"Content-Type", way->type},
        .body = has_path_in_body ? &dealing->body : NULL,
        .streams_body = way->type,
        .streams_reply = deed == FILE_GET,
    };
    if (way->is_e2b) stint_address(stint, ENVD_PORT);
    if (has_path_in_body) body_text(&dealing->body, "path", options->path);
    if (deed == FILE_WRITE) dealing->payload = berth->input;

    file->is_unpacker_open = deed == FILE_GET;
    if (deed == FILE_GET && unpacker_open(&file->unpacker, options->other_path, ACCESSPERMS & ~S_IWOTH,
                                          GET_LIMIT_IN_DISKS * stint->rental->disk_bytes, &file->failure) < 0)
        stint_fail(stint, KILN_FAILED, &file->failure);
    else
        stint_start(stint);
    return 0;
}
