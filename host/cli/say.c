/* Writes kiln's own words to stderr. */
#include "host/cli/say.h"

#include "host/cli/outlet.h"
#include "host/cli/status.h"
#include "host/cli/terminal.h"
#include "host/store/grant.h"
#include "protocol/base/text.h"
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static struct outlet *queue;
static void (*taker)(const char *message, bool is_error);
static bool is_saying_error;

void say_instead_to(void (*take)(const char *message, bool is_error)) {
    taker = take;
}

void say_through(struct outlet *outlet) {
    queue = outlet;
}

static void say_line(const char *margin, const char *text, size_t len) {
    char masked[SAY_LINE_BYTES], escaped[SAY_LINE_BYTES], line[SAY_LINE_BYTES + 32];
    snprintf(masked, sizeof masked, "%.*s", (int)len, text);
    grants_mask_text(masked);
    text_escape(escaped, sizeof escaped, masked, strlen(masked), TEXT_ONE_LINE);
    if (taker) {
        taker(escaped, is_saying_error);
        return;
    }
    const char *newline = terminal_is_raw() && isatty(STDERR_FILENO) ? "\r\n" : "\n";
    const char *fresh_line = queue && outlet_is_mid_line(queue) ? newline : "";
    snprintf(line, sizeof line, "%s%s%s%s", fresh_line, margin, escaped, newline);
    if (queue)
        outlet_write(queue, line, strlen(line));
    else
        fputs(line, stderr);
}

void say(const char *format, ...) {
    char text[SAY_LINE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    say_line("kiln: ", text, strlen(text));
}

void say_quoted(const char *lines) {
    while (*lines) {
        size_t len = strcspn(lines, "\n");
        say_line("    | ", lines, len);
        lines += len + (lines[len] == '\n');
    }
}

void say_error(const struct error *err) {
    if (taker) {
        is_saying_error = true;
        say("%s%s%s", ERROR_WORDS(err));
        is_saying_error = false;
        return;
    }
    say("%s", err->message);
    if (err->remedy[0]) say_line("      ", err->remedy, strlen(err->remedy));
}

int say_failure(const struct error *err) {
    say_error(err);
    return STATUS_FAILED;
}
