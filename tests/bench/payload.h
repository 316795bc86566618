/* A file of random bytes, and its way to and from a sandbox through kiln. */
#pragma once

#include "tests/bench/bench.h"
#include "tests/bench/floor.h"

#define PAYLOAD_BYTES (64 * MIB)
#define PAYLOAD_PATH GUEST_FOLDER "/payload"

struct passage {
    bool is_done; /* first, for on_success */
    size_t moved_bytes;
};

uint8_t *payload(void);
void payload_start_upload(struct box *box, const char *path, struct passage *passage);
/* Compares each byte as it arrives. */
void payload_start_download(struct box *box, struct passage *passage);
void payload_await(const struct passage *passage);
