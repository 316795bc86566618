/* Reads stdin, whatever it is, without ever blocking the loop, and at most one chunk ahead. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <stdbool.h>

/* Whether stdin is known to hold nothing: /dev/null, or not open for reading, as nohup leaves it. */
bool inlet_is_null(void);

/* Nothing is read before this. `on_input` is called on the loop when there is a chunk, and at the end. */
int inlet_start(void (*on_input)(void), struct error *err);
/* Leaves further input to whoever reads stdin next. */
void inlet_stop(void);

/* What is left of the current chunk. The next one is read once all of it is consumed. */
struct bytes inlet_peek(void);
void inlet_consume(size_t len);

/* True once all input has been consumed; *failure is then the errno that cut it short, or 0. */
bool inlet_has_ended(int *failure);
