/* Sessions: names, within an owner's, under which calls share a sandbox. The table holds each one's sandbox
 * id, and is not stored. One that it lacks, as after a restart, is found again by its sandbox's metadata. */
#pragma once

#include "host/service/tenant.h"

#define SESSION_HEADER "Mcp-Session-Id"
#define SESSION_TEMPLATE "code-interpreter" /* unless the URL names another */
#define SESSION_MARK "mcp_session"          /* in the metadata */
#define SESSION_NAME_BYTES 64
#define SESSION_ID_BYTES 32 /* of a name that kiln makes up */

struct api;

struct mcp {
    json_t *sessions;   /* the least recently used first; NULL until there is one */
    struct list visits; /* all that are under way */
    size_t visit_count;
};

bool session_name_is_valid(const char *name);
/* The id of its latest sandbox, or "" before the first; NULL if there is no such session. Valid until the
 * next call of these. */
const char *session_find(struct api *api, const char *owner, const char *name);
/* Makes the session if need be. */
int session_set(struct api *api, const char *owner, const char *name, const char *sandbox_id,
                struct error *err);
void session_remove(struct api *api, const char *owner, const char *name);
/* For a sandbox that takes its session along to another node. */
void session_let_go(struct api *api, const struct tenant *tenant);
