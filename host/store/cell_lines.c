#include "host/store/cell_lines.h"

#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/macros.h"
#include <string.h>

#define NS_PER_MS 1000000
#define DUMPING (JSON_COMPACT | JSON_ENSURE_ASCII | JSON_ENCODE_ANY)

static int add_bytes(const char *bytes, size_t len, void *lines) {
    return buffer_append(lines, bytes, len);
}

static int add_text(struct buffer *lines, const char *text) {
    return buffer_append(lines, text, strlen(text));
}

/* Takes the value. */
static int add_value(struct buffer *lines, json_t *value, const char *after) {
    json_auto_t *owned = value;
    return json_dump_callback(owned, add_bytes, lines, DUMPING) < 0 ? -1 : add_text(lines, after);
}

int cell_lines_add_output(struct buffer *lines, enum kiln_output from, const char *text, size_t len) {
    return add_value(lines,
                     json_pack("{ss so sI}", "type", from == KILN_STDERR ? "stderr" : "stdout", "text",
                               value_of_bytes((struct bytes){(const uint8_t *)text, len}), "timestamp",
                               (json_int_t)time_now_ms() * NS_PER_MS),
                     "\n");
}

int cell_lines_add_notice(struct buffer *lines, const char *notice) {
    char line[1200];
    snprintf(line, sizeof line, "kiln: %.1100s\n", notice);
    return cell_lines_add_output(lines, KILN_STDERR, line, strlen(line));
}

static bool is_among(const char *name, const char *const *names) {
    while (*names && strcmp(*names, name) != 0) names++;
    return *names;
}

static int add_format(struct buffer *lines, const struct kiln_format *format) {
    static const char *const in_json[] = {"json", "data", "chart", "extra", NULL};
    static const char *const in_base64[] = {"png", "jpeg", "pdf", NULL};
    if (add_text(lines, ",") < 0 || add_value(lines, json_string(format->name), ":") < 0) return -1;
    if (is_among(format->name, in_json)) return add_text(lines, format->value);
    if (!is_among(format->name, in_base64)) return add_value(lines, json_string_nocheck(format->value), "");
    return add_text(lines, "\"") < 0 || add_text(lines, format->value) < 0 ? -1 : add_text(lines, "\"");
}

int cell_lines_add_display(struct buffer *lines, const struct kiln_display *display) {
    if (add_text(lines, "{\"type\":\"result\",\"is_main_result\":") < 0 ||
        add_text(lines, display->is_main ? "true" : "false") < 0)
        return -1;
    for (const struct kiln_format *format = display->formats; format->name; format++)
        if (add_format(lines, format) < 0) return -1;
    return add_text(lines, "}\n");
}

int cell_lines_add_result(struct buffer *lines, const struct kiln_cell_result *result) {
    if (result->name &&
        add_value(lines,
                  json_pack("{ss so so so}", "type", "error", "name", value_of_text(result->name), "value",
                            value_of_text(result->value), "traceback", value_of_text(result->traceback)),
                  "\n") < 0)
        return -1;
    if (result->count && add_value(lines,
                                   json_pack("{ss so}", "type", "number_of_executions", "execution_count",
                                             value_of_count(result->count)),
                                   "\n") < 0)
        return -1;
    return add_text(lines, "{\"type\":\"end_of_execution\"}\n");
}
