/* Whole exchanges with the server. Each waits for the reply; `reply` may be NULL. */
#pragma once

#include "host/cli/remote/call.h"
#include "host/cli/settings.h"

/* --lifetime and --wait, for commands that start sandboxes. */
extern const struct option_group settings_admission;

int ask(const struct request *request, json_t **reply, struct error *err);

/* For a request that needs room on the host: while the server says that it is full, this asks again, for as
 * long as --wait allows. */
int ask_for_room(const struct settings *settings, struct request request, json_t **reply, struct error *err);
/* Adds --lifetime, if it was given. */
void ask_for_lifetime(const struct settings *settings, struct body *body);

int ask_for_sandbox(const char *id, json_t **sandbox, struct error *err);
int ask_for_sandboxes(json_t **sandboxes, struct error *err);
int ask_for_jobs(const char *id, json_t **jobs, struct error *err);
int ask_to_set_lifetime(const char *id, uint64_t lifetime_ms, json_t **sandbox, struct error *err);

/* Deletes `path` with each of the names, and says what fails. Returns the exit status. */
int ask_to_delete_each(const char *path, char **names);
