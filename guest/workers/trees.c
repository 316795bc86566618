/* Workers that send and receive whole folders. */
#include "guest/child.h"
#include "guest/workers/workers.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/tree/pack.h"
#include "protocol/tree/unpack.h"

int work_pack(struct work *work, struct error *err) {
    AUTO(packer_close) struct packer packer;
    if (packer_open(&packer, work->path, err) < 0) return -1;
    child_report_ready();
    for (int more = 1; more;) {
        more = packer_next(&packer, &work->out, err);
        if (more < 0 || work_flush(work, err) < 0) return -1;
    }
    return packer_check_complete(&packer, err);
}

int work_unpack(struct work *work, struct error *err) {
    AUTO(unpacker_close) struct unpacker unpacker;
    AUTO(buffer_free) struct buffer in = {0};
    if (unpacker_open(&unpacker, work->path, ALLPERMS, UINT64_MAX, err) < 0) return -1;
    unpacker.store.skips_cache = true;
    child_report_ready();
    while (!unpacker.finished) {
        ssize_t got = buffer_read(&in, STDIN_FILENO, 512 * KIB);
        if (got < 0) return error_errno(err, "receive %s", work->path);
        if (got == 0) return error_set(err, EPROTO, "the copy to %s was cut short", work->path);
        if (unpacker_feed(&unpacker, &in, err) < 0) return -1;
    }
    return 0;
}
