/* Joins a call to its `onward` fetch: the request's body goes one way and the reply's the other, each at its
 * reader's pace. */
#pragma once

#include "host/api/call.h"
#include "host/http/client.h"

/* With the method, and the callbacks for both bodies, whose data is the call. */
struct fetch_options onward_options(struct call *call);
void onward_begin_reply(struct call *call, int status, const struct http_header *headers);

/* The first three of the call's events. */
#define ONWARD_EVENTS onward_take_body, onward_end_body, onward_resume_reply

size_t onward_take_body(struct call *call, struct bytes bytes);
void onward_end_body(struct call *call);
void onward_resume_reply(struct call *call);
