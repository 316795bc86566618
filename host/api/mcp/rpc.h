/* MCP's JSON-RPC messages, in the revisions that begin with `initialize` and in those that put their terms
 * into each request. Functions that return JSON give NULL when out of memory. */
#pragma once

#include "host/api/mcp/tools.h"

enum rpc_code {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_NO_METHOD = -32601,
    RPC_INVALID_PARAMS = -32602,
    RPC_INTERNAL_ERROR = -32603,
    RPC_HEADER_MISMATCH = -32020,
    RPC_UNSUPPORTED_REVISION = -32022,
};

struct rpc {
    json_t *message; /* which holds the rest */
    json_t *id;      /* NULL unless it wants a reply */
    json_t *params;
    const char *method;   /* empty for a client's reply */
    const char *revision; /* NULL unless the request states its own */
};

/* Fails with a reply in *refusal, which is the caller's. Free the rpc either way. */
int rpc_read(struct rpc *rpc, struct bytes text, json_t **refusal);
void rpc_free(struct rpc *rpc);
bool rpc_is(const struct rpc *rpc, const char *method);

/* Fails likewise, unless kiln speaks that revision. */
int rpc_check_revision(const struct rpc *rpc, const char *revision, json_t **refusal);
bool revision_has_handshake(const char *revision);

/* The id of the request that it cancels, or NULL. */
json_t *rpc_cancelled_id(const struct rpc *rpc);
/* The tool that it calls, or NULL. */
const struct tool *rpc_tool(const struct rpc *rpc, const struct offer *offer);
/* The reply to any other request. */
json_t *rpc_serve(const struct rpc *rpc, const struct offer *offer);

/* Takes the result. */
json_t *rpc_reply(const struct rpc *rpc, json_t *result);
PRINTF_LIKE(3) json_t *rpc_refuse(const struct rpc *rpc, enum rpc_code code, const char *format, ...);
/* A notification that its work goes on; NULL if it has not asked for those. */
json_t *rpc_progress(const struct rpc *rpc, uint64_t elapsed_s);
