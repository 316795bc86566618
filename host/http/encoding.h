/* The encodings of text that HTTP's users need. */
#pragma once

#include "protocol/base/buffer.h"
#include <stdbool.h>

/* Appends text with all but letters, digits and -._~ as %XX. Returns -1 when out of memory. */
int percent_encode(struct buffer *out, const char *text);
/* In place. Fails on a bad escape, and on %00. In a query, + is a space. */
int percent_decode(char *text, bool is_query);

#define BASE64_LEN(bytes) (((bytes) + 2) / 3 * 4)

/* Appends the standard form, with padding. Returns -1 when out of memory. */
int base64_encode(struct buffer *out, struct bytes bytes);
/* Appends the bytes of the standard or the URL-safe form, with or without padding. Fails with errno EINVAL or
 * ENOMEM. */
int base64_decode(struct buffer *out, const char *text);
