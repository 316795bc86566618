/* Fuzzes what reads TLS hellos and HTTP requests. An input's first byte says how much is fed at a time. */
#include "host/egress/screen.h"
#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
    struct screen *screen = screen_new("ok.test");
    struct error err;
    for (size_t start = 1, seen = 1, passed; seen < len; start += passed) {
        seen = MIN(seen + 1 + data[0], len);
        if (screen_check(screen, (struct bytes){data + start, seen - start}, &passed, &err) < 0) break;
        assert(passed <= seen - start);
    }
    screen_free(screen);
    return 0;
}
