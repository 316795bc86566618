/* JSON that is passed on as it was written. jansson would round its numbers, and refuses those past 64 bits.
 */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"

#define JSON_TEXT_MAX_DEPTH 1000

/* Succeeds if the text is exactly one value, in UTF-8 and on one line. */
int json_text_check(struct bytes text, struct error *err);

/* The value of an object's member, as a part of its checked text; empty if there is none. */
struct bytes json_text_member(struct bytes object, const char *name);
