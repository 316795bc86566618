/* Text helpers. */
#pragma once

#include "protocol/base/macros.h"
#include <stdbool.h>
#include <stdint.h>

enum text_lines { TEXT_ONE_LINE, TEXT_KEEP_LINES };

/* Makes untrusted bytes safe for a terminal, a log or JSON: control characters and invalid UTF-8 become
 * \xNN. The result is cut to fit `out_size`, and always ends with a NUL. */
void text_escape(char *out, size_t out_size, const void *bytes, size_t len, enum text_lines lines);

/* snprintf that fails, with -1 and ENAMETOOLONG, where it would cut. */
PRINTF_LIKE(3) int text_format(char *out, size_t out_size, const char *format, ...);

/* Writes two lower-case digits for each byte, and a NUL. */
void text_hex(char *out, const uint8_t *bytes, size_t len);

bool text_starts_with(const char *text, const char *prefix);
/* Of a list that ends with NULL. */
size_t text_count(const char *const *texts);

/* The number after `key` at the start of a line, as in /proc/meminfo and cpu.stat; 0 if there is none. */
uint64_t text_number_after(const char *text, const char *key);
