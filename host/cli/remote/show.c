#include "host/cli/remote/show.h"

#include "host/cli/status.h"
#include "host/store/values.h"
#include "protocol/base/text.h"
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#define BAR_WIDTH 24
#define MAX_COLUMNS 8
#define CELL_BYTES 512

struct phrase phrase_of(const char *format, ...) {
    struct phrase phrase;
    va_list args;
    va_start(args, format);
    vsnprintf(phrase.text, sizeof phrase.text, format, args);
    va_end(args);
    return phrase;
}

struct phrase phrase_of_count(uint64_t count) {
    return phrase_of("%" PRIu64, count);
}

struct phrase phrase_of_bytes(uint64_t bytes) {
    const char *unit = "BKMGTPE";
    double size = (double)bytes;
    for (; size >= 1024; unit++) size /= 1024;
    return phrase_of("%.*f%c", size < 10 && size > (int)size, size, *unit);
}

struct phrase phrase_of_ms(uint64_t ms) {
    static const struct {
        char letter;
        uint64_t seconds;
    } units[] = {{'d', 86400}, {'h', 3600}, {'m', 60}, {'s', 1}};
    if (ms < 1000) return phrase_of("%" PRIu64 "ms", ms);
    uint64_t seconds = (ms + 500) / 1000;
    size_t i = 0;
    while (seconds < units[i].seconds) i++;
    struct phrase most = phrase_of("%" PRIu64 "%c", seconds / units[i].seconds, units[i].letter);
    uint64_t rest = i + 1 < COUNT_OF(units) ? seconds % units[i].seconds / units[i + 1].seconds : 0;
    return rest ? phrase_of("%s%" PRIu64 "%c", most.text, rest, units[i + 1].letter) : most;
}

static struct phrase phrase_of_distance(const char *time, int64_t direction) {
    int64_t then_ms;
    if (time_parse(time, &then_ms) < 0) return phrase_of("-");
    int64_t ms = direction * (then_ms - time_now_ms());
    return ms < 1000 ? phrase_of("0s") : phrase_of_ms((uint64_t)ms);
}

struct phrase phrase_of_time_since(const char *time) {
    return phrase_of_distance(time, -1);
}

struct phrase phrase_of_time_until(const char *time) {
    return phrase_of_distance(time, 1);
}

struct phrase phrase_of_share(double part, double whole) {
    char bar[BAR_WIDTH + 1] = "";
    if (part > 0 && whole > 0) memset(bar, '#', (size_t)(BAR_WIDTH * MIN(part / whole, 1)));
    return phrase_of("[%-*s]", BAR_WIDTH, bar);
}

void show_flush(void) {
    fflush(stdout);
    if (ferror(stdout) && errno == EPIPE) _exit(STATUS_SIGNALED + SIGPIPE);
}

void show_line(const char *text) {
    char escaped[CELL_BYTES];
    text_escape(escaped, sizeof escaped, text, strlen(text), TEXT_ONE_LINE);
    puts(escaped);
    show_flush();
}

/* JSON itself escapes only the first 32 of the characters that a terminal obeys. */
void show_json(const json_t *value) {
    json_dumpf(value, stdout, JSON_ENSURE_ASCII);
    putchar('\n');
    show_flush();
}

void table_add(json_t *table, const char *const *cells) {
    json_t *row = json_array();
    for (; *cells; cells++) {
        char escaped[CELL_BYTES];
        text_escape(escaped, sizeof escaped, *cells, strlen(*cells), TEXT_ONE_LINE);
        json_array_append_new(row, json_string(escaped[0] ? escaped : "-"));
    }
    json_array_append_new(table, row);
}

static int width_of(const json_t *cell) {
    int width = 0;
    for (const char *at = json_string_value(cell); *at; at++) width += (*at & 0xc0) != 0x80;
    return width;
}

void show_table(const json_t *table) {
    int widths[MAX_COLUMNS] = {0};
    size_t i, column;
    json_t *row, *cell;
    json_array_foreach(table, i, row) {
        json_array_foreach(row, column, cell) widths[column] = MAX(widths[column], width_of(cell));
    }
    json_array_foreach(table, i, row) {
        json_array_foreach(row, column, cell) {
            bool is_last = column + 1 == json_array_size(row);
            printf("%s%*s", json_string_value(cell), is_last ? 0 : widths[column] - width_of(cell) + 2, "");
        }
        putchar('\n');
    }
    show_flush();
}
