#include "host/broker/console.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

#define LAST_LINES 60 /* a panic's first line and its call trace */

char *console_last_lines(struct bytes console) {
    size_t start = console.len, len = 0;
    for (int lines = 0; start > 0 && (console.data[start - 1] != '\n' || ++lines <= LAST_LINES);) start--;

    AUTO_FREE uint8_t *lines = malloc(console.len - start + 1);
    if (!lines) return NULL;
    for (size_t i = start; i < console.len; i++) {
        bool is_serial_line_end =
            console.data[i] == '\r' && i + 1 < console.len && console.data[i + 1] == '\n';
        if (!is_serial_line_end) lines[len++] = console.data[i];
    }
    char *text = malloc(4 * len + 1);
    if (text) text_escape(text, 4 * len + 1, lines, len, TEXT_KEEP_LINES);
    return text;
}

void console_explain_stop(struct bytes console, struct error *err) {
    static const struct {
        const char *marker, *meaning;
    } signs[] = {
        {"Kernel panic - not syncing: ", "the guest's kernel panicked"},
        {"kiln-init: ", "the guest's supervisor gave up"},
    };
    for (size_t i = 0; i < COUNT_OF(signs) && console.len; i++) {
        const uint8_t *found = memmem(console.data, console.len, signs[i].marker, strlen(signs[i].marker));
        if (!found) continue;
        const uint8_t *cause = found + strlen(signs[i].marker), *end = cause;
        while (end < console.data + console.len && *end != '\r' && *end != '\n') end++;
        error_format(err, ECONNABORTED, "%s: %.*s", signs[i].meaning, (int)(end - cause),
                     (const char *)cause);
        return;
    }
    error_format(err, ECONNABORTED, "the guest powered off or reset itself");
}
