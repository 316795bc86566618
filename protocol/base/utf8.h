/* UTF-8, for bytes that need not be. */
#pragma once

#include "protocol/base/buffer.h"

#define UTF8_MARK "\xef\xbb\xbf" /* the byte order mark, with which some editors start a file */

struct bytes utf8_without_mark(struct bytes bytes);
/* The length of the character that `bytes` start with, or 0 if they start with none. `point` may be NULL. */
size_t utf8_character(struct bytes bytes, uint32_t *point);
/* How many bytes at the end may be the start of a character that is yet to be finished. */
size_t utf8_unfinished(struct bytes bytes);
/* Appends them, with U+FFFD for each byte that is of no character. Returns -1 when out of memory. */
int utf8_mend(struct buffer *out, struct bytes bytes);
