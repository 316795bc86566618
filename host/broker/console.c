#include "host/broker/console.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include "protocol/boot.h"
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

/* The first row whose marker is on the console explains; one that ends in ": " gets the rest of that line. */
static const struct {
    const char *marker, *meaning, *remedy;
} signs[] = {
    {"kiln-init: the kernel lacks ",
     "the guest's kernel lacks an option: ", "build it with that option, as docs/baking.md lists them"},
    {"without PVH ELF Note", "the guest's kernel lacks an option: CONFIG_PVH",
     "build it with that option, or use its bzImage"},
    {"VFS: Unable to mount root fs", "the guest's kernel cannot mount its root",
     "build in CONFIG_VIRTIO_PCI, CONFIG_VIRTIO_BLK and the root's file system, or give its initrd; on a "
     "partitioned disk add root=/dev/vdaN to its arguments"},
    {"Requested init " BAKED_SUPERVISOR " failed", "the rootfs has no supervisor in it",
     "run `kiln image bake` on it"},
    {"can't execute '" BAKED_SUPERVISOR "'", "the rootfs has no supervisor in it",
     "run `kiln image bake` on it"},
    {"Kernel panic - not syncing: ", "the guest's kernel panicked: ", ""},
    {"kiln-init: ", "the guest's supervisor gave up: ", ""},
};

bool console_explain(struct bytes console, struct error *err) {
    for (size_t i = 0; i < COUNT_OF(signs) && console.len; i++) {
        const uint8_t *found = memmem(console.data, console.len, signs[i].marker, strlen(signs[i].marker));
        if (!found) continue;
        const uint8_t *rest = found + strlen(signs[i].marker), *end = rest;
        bool wants_rest = signs[i].meaning[strlen(signs[i].meaning) - 1] == ' ';
        while (wants_rest && end < console.data + console.len && *end != '\r' && *end != '\n') end++;
        error_format(err, ECONNABORTED, "%s%.*s", signs[i].meaning, (int)(end - rest), (const char *)rest);
        error_format_remedy(err, "%s", signs[i].remedy);
        return true;
    }
    return false;
}
