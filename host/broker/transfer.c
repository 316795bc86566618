#include "host/broker/transfer.h"

#include "host/broker/paths.h"
#include "protocol/tree/pack.h"
#include "protocol/tree/unpack.h"

struct transfer {
    uv_work_t work;
    kiln_job *job;
    enum direction direction;
    bool is_busy; /* while it is, all below belongs to the pool's thread */

    char path[PATH_MAX];
    bool is_open, must_close, is_closed;
    struct buffer records;
    int status;
    struct error error;
    union {
        struct packer packer;
        struct unpacker unpacker;
    };
};

static void pack_piece(struct transfer *transfer) {
    if (!transfer->must_close) {
        if (!transfer->is_open)
            transfer->status = packer_open(&transfer->packer, transfer->path, &transfer->error);
        transfer->is_open = true;
        if (transfer->status >= 0)
            transfer->status = packer_next(&transfer->packer, &transfer->records, &transfer->error);
        if (transfer->status > 0) return;
    }
    if (transfer->is_open) packer_close(&transfer->packer);
    transfer->is_closed = true;
}

static void unpack_piece(struct transfer *transfer) {
    if (!transfer->must_close) {
        transfer->status = unpacker_feed(&transfer->unpacker, &transfer->records, &transfer->error);
        if (transfer->status == 0 && !transfer->unpacker.finished) return;
    }
    unpacker_close(&transfer->unpacker);
    transfer->is_closed = true;
}

static void on_work(uv_work_t *work) {
    struct transfer *transfer = work->data;
    (transfer->direction == TO_GUEST ? pack_piece : unpack_piece)(transfer);
}

static void on_work_done(uv_work_t *work, int status) {
    (void)status;
    struct transfer *transfer = work->data;
    transfer->is_busy = false;
    if (transfer->status < 0) job_abort(transfer->job, KILN_FAILED, &transfer->error);
    job_wake(transfer->job);
}

static void queue_work(kiln_job *job, struct transfer *transfer, bool must_close) {
    transfer->job = job;
    transfer->is_busy = true;
    transfer->must_close = must_close;
    transfer->work.data = transfer;
    uv_queue_work(job->sandbox->broker->loop, &transfer->work, on_work, on_work_done);
}

static bool has_succeeded(const kiln_job *job) {
    return job->has_exited && job->result.exit_code == 0;
}

static bool advance_put(kiln_job *job) {
    struct transfer *transfer = job->setup.state;
    if (transfer->is_busy) return false;

    struct bytes records = buffer_bytes(&transfer->records);
    size_t len = job_has_ended(job) ? 0 : MIN(records.len, ring_room(&job->input.ring));
    if (ring_append(&job->input.ring, records.data, len) < 0) job_abort(job, KILN_FAILED, &NO_MEMORY);
    buffer_consume(&transfer->records, len);

    if (!transfer->is_closed) {
        if (job_has_ended(job) || transfer->records.len == 0) queue_work(job, transfer, job_has_ended(job));
        return false;
    }
    job->input.closed = transfer->records.len == 0;
    if (has_succeeded(job) && packer_check_complete(&transfer->packer, &transfer->error) < 0)
        job_abort(job, KILN_FAILED, &transfer->error);
    return true;
}

static bool advance_get(kiln_job *job) {
    struct transfer *transfer = job->setup.state;
    struct ring *ring = &job->outputs[0].ring;
    if (job->is_aborted) transfer->unpacker.is_unwanted = true;
    if (transfer->is_busy) return false;

    if (!transfer->is_closed) {
        bool has_more = ring->len > 0 && !job->is_aborted;
        if (has_more && ring_move(ring, &transfer->records) < 0)
            job_abort(job, KILN_FAILED, &NO_MEMORY);
        else if (has_more || job_has_ended(job))
            queue_work(job, transfer, !has_more);
        return false;
    }
    if (has_succeeded(job) && !transfer->unpacker.finished)
        job_abort(job, KILN_FAILED, &(struct error){EPROTO, "the guest cut the copy short", ""});
    return true;
}

static void free_transfer(kiln_job *job) {
    struct transfer *transfer = job->setup.state;
    buffer_free(&transfer->records);
    free(transfer);
}

int transfer_start(kiln_sandbox *sandbox, const struct start *start, struct job_setup setup,
                   enum direction direction, const char *host_path, uint64_t max_bytes, kiln_job **job,
                   struct error *err) {
    static const struct job_kind kinds[] = {
        [TO_GUEST] = {advance_put, free_transfer, .feeds_itself = true},
        [TO_HOST] = {advance_get, free_transfer, .feeds_itself = true},
    };
    struct transfer *transfer = calloc(1, sizeof *transfer);
    if (!transfer) return error_no_memory(err);
    transfer->direction = direction;
    setup.kind = &kinds[direction];
    setup.state = transfer;

    /* Absolute, as the caller may change folder before the pool gets to it. */
    if (path_absolute(transfer->path, host_path, "", err) == 0 &&
        (direction == TO_GUEST ||
         unpacker_open(&transfer->unpacker, transfer->path, ACCESSPERMS & ~S_IWOTH, max_bytes, err) == 0) &&
        job_create(sandbox, start, &setup, job, err) == 0)
        return 0;
    free(transfer);
    return -1;
}
