/* What a cell gives, as the lines of JSON that E2B's code interpreter sends. They are all ASCII, since some
 * clients spoil a character that is split between two chunks. Each call appends, and returns -1 when out of
 * memory. */
#pragma once

#include "protocol/base/buffer.h"
#include <kiln.h>

int cell_lines_add_output(struct buffer *lines, enum kiln_output from, const char *text, size_t len);
/* As a line on stderr. */
int cell_lines_add_notice(struct buffer *lines, const char *notice);
int cell_lines_add_display(struct buffer *lines, const struct kiln_display *display);
int cell_lines_add_result(struct buffer *lines, const struct kiln_cell_result *result);
