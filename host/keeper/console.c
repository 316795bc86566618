#include "host/keeper/console.h"

#include "protocol/base/io.h"

#define MAX_BYTES_PER_S (256 * KIB)

bool console_read(struct console *console) {
    ssize_t got = buffer_read(&console->tail, console->fd, CONSOLE_BYTES);
    if (got <= 0) return false;
    if (console->tail.len > CONSOLE_BYTES) buffer_consume(&console->tail, console->tail.len - CONSOLE_BYTES);

    uint64_t now_ms = monotonic_ms();
    if (now_ms >= console->second_ends_ms) {
        console->second_ends_ms = now_ms + 1000;
        console->second_bytes = 0;
    }
    console->second_bytes += (size_t)got;
    return true;
}

uint64_t console_rest_until_ms(const struct console *console) {
    return console->second_bytes < MAX_BYTES_PER_S ? 0 : console->second_ends_ms;
}

bool console_has_line(const struct console *console, const char *prefix) {
    struct bytes text = buffer_bytes(&console->tail);
    size_t len = strlen(prefix);
    for (size_t at = 0; text.data && at + len <= text.len; at++)
        if ((at == 0 || text.data[at - 1] == '\n') && memcmp(text.data + at, prefix, len) == 0) return true;
    return false;
}
