#include "tests/bench/payload.h"

#include <stdlib.h>
#include <string.h>

uint8_t *payload(void) {
    static uint8_t *bytes;
    if (bytes) return bytes;
    bytes = malloc(PAYLOAD_BYTES);
    if (!bytes || uv_random(NULL, NULL, bytes, PAYLOAD_BYTES, 0, NULL) < 0) die("make the payload");
    return bytes;
}

static void feed(kiln_job *job, void *data) {
    struct passage *passage = data;
    passage->moved_bytes +=
        kiln_job_write(job, payload() + passage->moved_bytes, PAYLOAD_BYTES - passage->moved_bytes);
    if (passage->moved_bytes == PAYLOAD_BYTES) kiln_job_close_input(job);
}

void payload_start_upload(struct box *box, const char *path, struct passage *passage) {
    *passage = (struct passage){0};
    struct kiln_file_options options = {
        .size = sizeof options, .path = path, .on_writable = feed, .on_done = on_success, .data = passage};
    kiln_job *job;
    MUST(kiln_file_write, box->sandbox, &options, &job);
    feed(job, passage);
}

static void compare(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    (void)job, (void)from;
    struct passage *passage = data;
    if (len > PAYLOAD_BYTES - passage->moved_bytes ||
        memcmp(bytes, payload() + passage->moved_bytes, len) != 0)
        die("a download differs from what was uploaded");
    passage->moved_bytes += len;
}

void payload_start_download(struct box *box, struct passage *passage) {
    *passage = (struct passage){0};
    struct kiln_file_options options = {.size = sizeof options,
                                        .path = PAYLOAD_PATH,
                                        .on_output = compare,
                                        .on_done = on_success,
                                        .data = passage};
    MUST(kiln_file_read, box->sandbox, &options, NULL);
}

void payload_await(const struct passage *passage) {
    await(&passage->is_done);
    if (passage->moved_bytes != PAYLOAD_BYTES) die("a transfer ended after %zu bytes", passage->moved_bytes);
}
