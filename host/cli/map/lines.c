#include "host/cli/map/lines.h"

#include "protocol/base/io.h"
#include "protocol/base/utf8.h"
#include <ctype.h>
#include <poll.h>
#include <string.h>

#define CHUNK_BYTES (64 * KIB)

static bool starts_with(struct bytes text, const char *mark) {
    return text.len >= strlen(mark) && memcmp(text.data, mark, strlen(mark)) == 0;
}

/* Whoever shares the descriptor may have made it non-blocking. */
static int read_more(struct lines *lines, struct error *err) {
    ssize_t got;
    while ((got = buffer_read(&lines->unread, lines->fd, CHUNK_BYTES)) < 0) {
        if (errno != EAGAIN && errno != EINTR) return error_errno(err, "read the input");
        poll(&(struct pollfd){.fd = lines->fd, .events = POLLIN}, 1, -1);
    }
    lines->has_ended = got == 0;
    return 0;
}

static int cut_line(struct lines *lines, struct line *line, struct error *err) {
    *line = (struct line){.number = lines->count + 1};
    for (size_t searched = 0;;) {
        struct bytes unread = buffer_bytes(&lines->unread);
        const uint8_t *newline =
            unread.len > searched ? memchr(unread.data + searched, '\n', unread.len - searched) : NULL;
        size_t len = newline ? (size_t)(newline - unread.data) : unread.len;
        line->is_too_long |= len > LINE_MAX_BYTES;
        if (newline || lines->has_ended) {
            if (!line->is_too_long) line->text = (struct bytes){unread.data, len};
            buffer_consume(&lines->unread, newline ? len + 1 : len);
            lines->count++;
            return unread.len > 0 || line->is_too_long;
        }
        if (line->is_too_long) buffer_consume(&lines->unread, len);
        searched = lines->unread.len;
        if (read_more(lines, err) < 0) return -1;
    }
}

/* Files that were joined have a mark in the middle. */
static struct bytes trim(struct bytes text) {
    size_t skipped = starts_with(text, UTF8_MARK) ? strlen(UTF8_MARK) : 0;
    while (text.len > skipped && isspace(text.data[text.len - 1])) text.len--;
    while (text.len > skipped && isspace(text.data[skipped])) skipped++;
    return skipped ? (struct bytes){text.data + skipped, text.len - skipped} : text;
}

/* No line of such a file would be of any use. */
static int check_beginning(struct bytes text, struct error *err) {
    if (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff")) {
        error_format(err, EILSEQ, "the input is UTF-16");
        return error_remedy(err, "save it as UTF-8, or pipe it through `iconv -f utf-16 -t utf-8`");
    }
    if (!starts_with(text, "\x1f\x8b")) return 0;
    error_format(err, EILSEQ, "the input is compressed");
    return error_remedy(err, "pipe it in, as in `zcat FILE | kiln map - ...`");
}

int lines_next(struct lines *lines, struct line *line, struct error *err) {
    for (;;) {
        int status = cut_line(lines, line, err);
        if (status <= 0) return status;
        if (line->number == 1 && check_beginning(line->text, err) < 0) return -1;
        line->text = trim(line->text);
        if (line->text.len > 0 || line->is_too_long) return 1;
    }
}

void lines_free(struct lines *lines) {
    buffer_free(&lines->unread);
}
