#include "host/build/tell.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <string.h>

#define MAX_LINE_BYTES (4 * KIB) /* a longer one is told in pieces */

static json_int_t last_step = -1;

/* Takes the detail, which may be NULL. */
static void tell(const char *kind, const char *text, size_t len, json_t *detail) {
    static char escaped[4 * MAX_LINE_BYTES + 1];
    text_escape(escaped, sizeof escaped, text, len, TEXT_KEEP_LINES);
    json_auto_t *event = json_pack("{ss ss}", "kind", kind, "text", escaped);
    json_object_update_new(event, detail);
    AUTO_FREE char *line = json_dumps(event, JSON_COMPACT);
    if (!line) return;
    size_t line_len = strlen(line);
    line[line_len] = '\n';
    write_all(STDOUT_FILENO, line, line_len + 1);
}

void tell_step(size_t step, size_t steps, unsigned line, const char *text) {
    last_step = (json_int_t)step;
    tell("step", text, strcspn(text, "\n"),
         json_pack("{sI sI si}", "step", last_step, "steps", (json_int_t)steps, "line", (int)line));
}

void tell_cached(void) {
    tell("cached", "", 0, NULL);
}

void tell_note(const char *format, ...) {
    char text[MAX_LINE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    tell("note", text, strlen(text), NULL);
}

void tell_connection(const struct kiln_connection *connection) {
    const char *text = connection->error ? connection->error->message : "";
    tell("connection", text, strlen(text),
         json_pack("{si sI ss? ss? si ss? sb sI sI sI si}", "passage", connection->passage, "id",
                   (json_int_t)connection->id, "host", connection->host, "address", connection->address,
                   "port", (int)connection->port, "rule", connection->rule, "needs_operator",
                   connection->needs_operator, "sent_bytes", (json_int_t)connection->sent_bytes,
                   "received_bytes", (json_int_t)connection->received_bytes, "wall_ms",
                   (json_int_t)connection->wall_ms, "code", connection->error ? connection->error->code : 0));
}

/* Of a line that a progress bar has drawn again and again, only the last state is told. */
static void tell_line(struct buffer *pending) {
    struct bytes line = buffer_bytes(pending);
    while (line.len && line.data[line.len - 1] == '\r') line.len--;
    const uint8_t *redrawn = line.len ? memrchr(line.data, '\r', line.len) : NULL;
    size_t skipped = redrawn ? (size_t)(redrawn - line.data) + 1 : 0;
    tell("output", line.len ? (const char *)line.data + skipped : "", line.len - skipped, NULL);
    buffer_consume(pending, pending->len);
}

void tell_output(struct buffer *pending, struct bytes bytes) {
    if (bytes.len == 0 && pending->len) tell_line(pending);
    while (bytes.len) {
        size_t room = MIN(bytes.len, MAX_LINE_BYTES - pending->len);
        const uint8_t *newline = memchr(bytes.data, '\n', room);
        size_t len = newline ? (size_t)(newline - bytes.data) : room, used = len + (newline != NULL);
        if (buffer_append(pending, bytes.data, len) < 0) return;
        if (newline || pending->len == MAX_LINE_BYTES) tell_line(pending);
        bytes = (struct bytes){bytes.data + used, bytes.len - used};
    }
}

void tell_end(json_t *result, const struct error *failure) {
    const struct error *err = OR_DEFAULT(failure, &(struct error){0});
    char remedy[sizeof err->remedy];
    text_escape(remedy, sizeof remedy, err->remedy, strlen(err->remedy), TEXT_ONE_LINE);
    json_t *detail = json_pack("{si ss so*}", "code", err->code, "remedy", remedy, "step",
                               last_step < 0 ? NULL : json_integer(last_step));
    json_object_update_new(detail, result);
    tell("end", err->message, strlen(err->message), detail);
}
