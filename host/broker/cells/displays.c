/* Turns a runner's message into a display that keeps the promises of kiln.h. */
#include "host/broker/cells/context.h"

#define BASE64 "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="

static bool is_base64(const char *value) {
    return !value[strspn(value, BASE64)];
}

/* Parsing megabytes would hold up the loop. This much keeps it from ending a line that it is put into. */
static bool is_one_line(const char *value) {
    for (const char *at = value; *at; at++)
        if (*at < ' ' || *at > '~') return false;
    return value[0];
}

static const struct {
    const char *name;
    bool (*is_sound)(const char *value); /* NULL for any text */
} formats[] = {
    {"text", NULL},         {"html", NULL},        {"markdown", NULL},    {"svg", NULL},
    {"latex", NULL},        {"javascript", NULL},  {"png", is_base64},    {"jpeg", is_base64},
    {"pdf", is_base64},     {"json", is_one_line}, {"data", is_one_line}, {"chart", is_one_line},
    {"extra", is_one_line},
};

void cell_display(kiln_cell *cell, struct bytes fields) {
    struct kiln_format found[COUNT_OF(formats) + 1] = {0}, *next = found;
    const char *kind = fields_get(fields, "shows");
    if (!kind || !cell->options.on_display) return;
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        const char *value = fields_get(fields, formats[i].name);
        if (value && (!formats[i].is_sound || formats[i].is_sound(value)))
            *next++ = (struct kiln_format){formats[i].name, value};
    }
    cell->options.on_display(cell, &(struct kiln_display){strcmp(kind, "main") == 0, found},
                             cell->options.data);
}

const char *kiln_display_get(const struct kiln_display *display, const char *format) {
    for (const struct kiln_format *each = display->formats; each->name; each++)
        if (strcmp(each->name, format) == 0) return each->value;
    return NULL;
}
