/* Fuzzes what reads a cell runner's output. An input's first byte says how much is fed at a time. */
#include "host/broker/cells/splitter.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/macros.h"
#include "protocol/base/utf8.h"
#include <assert.h>
#include <limits.h>

#define MOST_BYTES 64

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static void check(const struct part *part) {
    AUTO(buffer_free) struct buffer mended = {0};
    assert(utf8_mend(&mended, part->bytes) == 0 && mended.len == part->bytes.len);
    const char *value = fields_get(part->bytes, "answers");
    assert(!value || (const uint8_t *)value < part->bytes.data + part->bytes.len);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
    AUTO(splitter_free) struct splitter splitter = {0};
    struct part part;
    for (size_t at = 1; at < len; at += 1U + data[0]) {
        splitter_feed(&splitter, (struct bytes){data + at, MIN(1U + data[0], len - at)});
        while (splitter_next(&splitter, MOST_BYTES, &part) > 0) check(&part);
        assert(splitter.undecided.len < PIPE_BUF && splitter.message.len <= MOST_BYTES);
    }
    return 0;
}
