/* Inflates gzip a bounded piece at a time, since a few bytes of it can stand for very many. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <stdbool.h>

struct gunzip;

/* Returns NULL when out of memory. */
struct gunzip *gunzip_open(void);
/* Takes bytes off the front of `input`. The output, which may be empty, is valid until the next call. */
int gunzip_next(struct gunzip *gunzip, struct bytes *input, struct bytes *output, struct error *err);
/* Whether there may be more output without more input. */
bool gunzip_has_more(const struct gunzip *gunzip);
/* Fails if the input cannot end here. */
int gunzip_finish(const struct gunzip *gunzip, struct error *err);
/* NULL is allowed. */
void gunzip_free(struct gunzip *gunzip);
