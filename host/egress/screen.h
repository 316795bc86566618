/* Reads what a guest sends to a server that it may reach under one name alone, and stops it from asking for
 * another: in a TLS hello, or in any HTTP request. Other protocols pass untouched and undelayed. It has no
 * I/O. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"

#define SCREEN_MAX_HELD_BYTES (128 * KIB)

struct screen;

/* Borrows the name. Returns NULL when out of memory. */
struct screen *screen_new(const char *name);
/* Is shown all the bytes that have not passed yet, old and new, and tells how many of them may. */
int screen_check(struct screen *screen, struct bytes bytes, size_t *passed, struct error *err);
void screen_free(struct screen *screen);
