/* kiln's values as JSON, in the one form that reports, the audit log and the routes share. Each returns NULL
 * when out of memory. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <jansson.h>
#include <kiln.h>

#define TIME_TEXT_BYTES 32

/* Any bytes, with U+FFFD for what is not UTF-8; null for NULL. */
json_t *value_of_text(const char *text);
/* The same for bytes that may hold NULs. */
json_t *value_of_bytes(struct bytes bytes);
/* For words that people will print: control characters too become \xNN. */
json_t *value_of_escaped(const char *text);
/* Of a list that ends with NULL. */
json_t *value_of_texts(const char *const *texts);
/* Cut to what JSON's integers hold, as a guest may claim any number. */
json_t *value_of_count(uint64_t count);
/* RFC 3339 in UTC, with milliseconds. */
json_t *value_of_time(int64_t ms);
/* {exit_code, signal, reason, soft_timeout, error, remedy, wall_ms, cpu_ms, peak_memory_bytes, read_bytes,
 * written_bytes, oom_kills, dropped_bytes} */
json_t *value_of_result(const struct kiln_result *result);
/* {reason, error_name, error, lost_state, refused, soft_timeout, count, wall_ms} */
json_t *value_of_cell_result(const struct kiln_cell_result *result);
/* {action, id, host, address, port, error, rule, needs_operator, sent_bytes, received_bytes, wall_ms}. The
 * action is "connect", "refuse" or "fail", and the last three are null unless it has been closed. */
json_t *value_of_connection(const struct kiln_connection *connection);
/* Writes HOST:PORT, or for a name that was only looked up, HOST. */
void connection_target(char *out, size_t out_size, const struct kiln_connection *connection);
/* {code, message, remedy}; null for NULL. */
json_t *value_of_error(const kiln_error *error);
/* "MESSAGE; REMEDY" */
json_t *value_of_failure(const struct error *failure);

struct member {
    const char *name;
    json_t *value; /* is taken over */
};

json_t *value_of_members(const struct member *members, size_t count);

/* Milliseconds since 1970. */
int64_t time_now_ms(void);
/* Whether a further change at `time_ms` might leave a file's time as it is. */
bool is_within_tick(struct timespec changed, int64_t time_ms);
/* Reads RFC 3339, or just a date. Seconds may be left out, and with no zone it is UTC. */
int time_parse(const char *text, int64_t *ms);
