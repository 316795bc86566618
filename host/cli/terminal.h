/* The terminal that kiln itself runs on, if there is one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Leaves both alone unless stdin, stdout or stderr is a terminal that knows its size. */
void terminal_get_size(uint32_t *rows, uint32_t *columns);

/* Passes every key through untouched, if stdin is a terminal and kiln is in its foreground. Call it again
 * whenever that may have changed. A crash or a fatal signal restores the terminal too. */
void terminal_make_raw(void);
void terminal_restore(void);
bool terminal_is_raw(void);

/* Whether the descriptor is a terminal that can move its cursor. */
bool terminal_can_redraw(int fd);
