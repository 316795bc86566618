#include "host/store/audit_cell.h"

#include "host/store/values.h"
#include "protocol/base/utf8.h"
#include <stdlib.h>
#include <string.h>

#define LINE_BYTES 200
#define MAX_CODE_BYTES MIB

struct cell_log {
    struct clerk *clerk;
    struct transcript *transcript;
    uint64_t id, displays, offsets[KILN_STDERR + 1];
    char sandbox[];
};

static struct bytes start_of(const char *text, size_t most_bytes) {
    struct bytes start = {(const uint8_t *)text, strnlen(text, most_bytes)};
    start.len -= utf8_unfinished(start);
    return start;
}

struct cell_log *cell_log_open(struct clerk *clerk, struct audit_event event, const kiln_cell *cell,
                               const struct kiln_cell_options *options) {
    struct cell_log *log = clerk ? malloc(sizeof *log + strlen(event.sandbox) + 1) : NULL;
    if (!log) return NULL;
    *log = (struct cell_log){clerk, .id = kiln_cell_id(cell)};
    memcpy(log->sandbox, event.sandbox, strlen(event.sandbox) + 1);

    const char *code = options->code, *first = code + strspn(code, " \t\r\n");
    int line_len = (int)MIN(strcspn(first, "\r\n"), start_of(first, LINE_BYTES).len);
    char line[LINE_BYTES + sizeof " ..."];
    bool has_more = first[line_len + strspn(first + line_len, " \t\r\n")];
    snprintf(line, sizeof line, "%.*s%s", line_len, first, has_more ? " ..." : "");
    const struct member members[] = {
        {"code", value_of_bytes(start_of(code, MAX_CODE_BYTES))},
        {"code_bytes", value_of_count(strlen(code))},
        {"context", value_of_text(OR_DEFAULT(options->context, kiln_language_name(options->language)))},
        {"precheck", json_boolean(options->refused_modules || options->refused_calls)},
    };
    event.kind = CELL_KIND;
    event.job = log->id;
    event.text = line;
    event.detail = value_of_members(members, COUNT_OF(members));
    event.is_open = true;
    audit_record(clerk, &event);
    log->transcript = transcript_open(clerk, log->sandbox, log->id);
    return log;
}

void cell_log_output(struct cell_log *log, enum kiln_output from, struct bytes output) {
    if (!log) return;
    transcript_add(log->transcript, from, log->offsets[from], output);
    log->offsets[from] += output.len;
}

void cell_log_display(struct cell_log *log, const struct kiln_display *display) {
    const char *text = kiln_display_get(display, "text");
    if (log) log->displays++;
    if (!text) return;
    cell_log_output(log, KILN_STDOUT, (struct bytes){(const uint8_t *)text, strlen(text)});
    cell_log_output(log, KILN_STDOUT, (struct bytes){(const uint8_t *)"\n", 1});
}

void cell_log_close(struct cell_log *log, const struct kiln_cell_result *result) {
    if (!log) return;
    const char *traceback = OR_DEFAULT(result->traceback, "");
    cell_log_output(log, KILN_STDERR, (struct bytes){(const uint8_t *)traceback, strlen(traceback)});
    transcript_close(log->transcript);
    audit_end(log->clerk, log->sandbox, log->id,
              json_pack("{so so}", "displays", value_of_count(log->displays), "result",
                        value_of_cell_result(result)));
    free(log);
}
