/* /mcp: MCP's streamable HTTP transport. It checks a request, and answers those that need no sandbox. */
#include "host/api/body.h"
#include "host/api/cluster/dispatch.h"
#include "host/api/fields.h"
#include "host/api/mcp/visit.h"
#include "host/api/router.h"
#include "host/http/encoding.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

#define REVISION_HEADER "MCP-Protocol-Version"
#define DEFAULT_IDLE_S 1800

/* Answers the call with a JSON-RPC error, and is false. */
#define REFUSE(call, status, ...) (call_reply(call, status, rpc_refuse(__VA_ARGS__)), false)

static const struct rpc no_request;

static const char *header_of(const struct call *call, const char *name) {
    return OR_DEFAULT(http_header(call->exchange, name), "");
}

/* ---- Checks. Each returns false, having answered the call, if it fails. ---- */

/* A page whose name has been pointed at this machine has that name as its Host too, so Host is no guide. */
static bool check_origin(struct call *call) {
    static const char *const hosts[] = {"://localhost", "://127.0.0.1", "://[::1]"};
    const char *origin = http_header(call->exchange, "Origin");
    if (!origin) return true;
    const char *host = strchrnul(origin, ':');
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        const char *port = text_starts_with(host, hosts[i]) ? host + strlen(hosts[i]) : NULL;
        if (port && (!port[0] || (port[0] == ':' && !port[1 + strspn(port + 1, "0123456789")]))) return true;
    }
    return REFUSE(call, 403, &no_request, RPC_INVALID_REQUEST,
                  "kiln serves no web page but this machine's own, and the Origin is %.100s", origin);
}

static bool header_says(const struct call *call, const char *name, const char *value) {
    const char *given = http_header(call->exchange, name), *wrapping = "=?base64?";
    if (!given) return false;
    if (!text_starts_with(given, wrapping)) return strcmp(given, value) == 0;
    AUTO_FREE char *inner = strndup(given + strlen(wrapping), strcspn(given + strlen(wrapping), "?"));
    AUTO(buffer_free) struct buffer text = {0};
    return inner && base64_decode(&text, inner) == 0 && text.memory && text.len == strlen(value) &&
           memcmp(buffer_bytes(&text).data, value, text.len) == 0;
}

/* Proxies go by the headers, so those must say what the body does. */
static bool check_mirrors(struct call *call, const struct rpc *rpc) {
    const char *tool = rpc_is(rpc, "tools/call") ? plain_text(json_object_get(rpc->params, "name")) : NULL;
    const struct http_header mirrors[] = {
        {REVISION_HEADER, rpc->revision}, {"Mcp-Method", rpc->method}, {"Mcp-Name", tool}};
    for (size_t i = 0; i < COUNT_OF(mirrors); i++)
        if (mirrors[i].value && !header_says(call, mirrors[i].name, mirrors[i].value))
            return REFUSE(call, 400, rpc, RPC_HEADER_MISMATCH, "the header %s must be %.100s, as in the body",
                          mirrors[i].name, mirrors[i].value);
    return true;
}

static bool check_revision(struct call *call, const struct rpc *rpc) {
    const char *revision = header_of(call, REVISION_HEADER);
    json_t *refusal;
    if (rpc->revision) return check_mirrors(call, rpc);
    if (!revision[0] || revision_has_handshake(revision) || rpc_is(rpc, "initialize")) return true;
    if (rpc_check_revision(rpc, revision, &refusal) < 0) {
        call_reply(call, 400, refusal);
        return false;
    }
    return !rpc->id || REFUSE(call, 400, rpc, RPC_INVALID_PARAMS,
                              "in MCP %s, params._meta must name the revision", revision);
}

static bool read_address(struct call *call, const struct rpc *rpc, struct address *address) {
    const char *sandbox = call_query(call, "sandbox"), *session = call_query(call, "session");
    const char *name = sandbox ?: session ?: "", *template = call_query(call, "template") ?: SESSION_TEMPLATE;
    const char *idle = call_query(call, "idle");
    uint64_t idle_s = DEFAULT_IDLE_S;
    *address = (struct address){.kind = sandbox                     ? BY_URL
                                        : session || !rpc->revision ? BY_SESSION
                                                                    : BY_HANDLE};
    if ((sandbox && session) || (name[0] && !session_name_is_valid(name)))
        return REFUSE(call, 400, rpc, RPC_INVALID_REQUEST,
                      "the URL may name one sandbox or one session, in up to %d letters, digits and ._-",
                      SESSION_NAME_BYTES);
    if (idle && (!parse_count(idle, &idle_s) || idle_s == 0))
        return REFUSE(call, 400, rpc, RPC_INVALID_REQUEST, "the URL's idle must be a number of seconds");
    if (text_format(address->template, sizeof address->template, "%s", template) < 0)
        return REFUSE(call, 400, rpc, RPC_INVALID_REQUEST, "a template's name may have at most %d bytes",
                      TEMPLATE_NAME_BYTES);
    snprintf(address->name, sizeof address->name, "%s", name);
    address->idle_ms = 1000 * idle_s;
    return true;
}

/* Where the URL names the sandbox or the session, the header only tells clients apart. */
static bool read_client(struct call *call, const struct rpc *rpc, struct address *address) {
    const char *client = header_of(call, SESSION_HEADER);
    snprintf(address->client, sizeof address->client, "%s", client);
    if (address->name[0]) return true;
    if (!client[0])
        return REFUSE(call, 400, rpc, RPC_INVALID_REQUEST,
                      "send initialize first, and then the " SESSION_HEADER " of its reply");
    if (!session_find(call->api, call->caller.owner, client))
        return REFUSE(call, 404, rpc, RPC_INVALID_REQUEST,
                      "the session has ended, or is another key's; send initialize for a new one");
    memcpy(address->name, address->client, sizeof address->name);
    return true;
}

/* ---- Messages ---- */

/* A sandbox that is made here gets all that the server allows. */
static struct offer offer_for(const struct call *call, const struct address *address) {
    const char *const *allowed = call->service->terms->ceiling.allow;
    bool may_have_less = allowed && address->kind == BY_URL;
    return (struct offer){.instructions = may_have_less ? "This sandbox's own rules may allow less." : NULL,
                          .allowed = allowed,
                          .has_handles = address->kind == BY_HANDLE};
}

/* Its sandbox waits for its first call, as many clients connect only to list the tools. */
static void open_session(struct call *call, const struct rpc *rpc, const struct address *address) {
    const struct offer offer = offer_for(call, address);
    char id[SESSION_ID_BYTES + 1];
    struct error err;
    if (random_text(id, sizeof id, &err) < 0 ||
        (!address->name[0] && session_set(call->api, call->caller.owner, id, "", &err) < 0))
        call_fail(call, &err);
    else
        call_reply_with(call, 200, HTTP_HEADERS({SESSION_HEADER, id}), rpc_serve(rpc, &offer));
}

static void serve_request(struct call *call, struct rpc *rpc, const struct address *address) {
    const struct offer offer = offer_for(call, address);
    if (rpc_tool(rpc, &offer)) {
        visit_start(call, rpc, address, &offer);
        return;
    }
    json_t *reply = rpc_serve(rpc, &offer);
    json_int_t code = json_integer_value(json_object_get(json_object_get(reply, "error"), "code"));
    /* In a session, 404 would mean that the session has ended. */
    call_reply(call, rpc->revision && code == RPC_NO_METHOD ? 404 : 200, reply);
}

static void take_message(struct call *call) {
    AUTO(rpc_free) struct rpc rpc;
    struct address address;
    json_t *refusal;
    int status = rpc_read(&rpc, buffer_bytes(&call->buffer), &refusal);
    buffer_free(&call->buffer);
    if (status < 0) call_reply(call, 400, refusal);
    if (status < 0 || !check_revision(call, &rpc) || !read_address(call, &rpc, &address)) return;
    if (rpc.id && rpc_is(&rpc, "initialize")) {
        open_session(call, &rpc, &address);
        return;
    }
    bool is_in_session = rpc.id ? !rpc.revision : header_of(call, SESSION_HEADER)[0];
    if (is_in_session && !read_client(call, &rpc, &address)) return;
    if (rpc.id) {
        serve_request(call, &rpc, &address);
        return;
    }
    if (rpc_cancelled_id(&rpc)) visits_cancel(call, address.client, rpc_cancelled_id(&rpc));
    call_reply_bytes(call, 202, NULL, (struct bytes){0});
}

static void find_node(struct call *call) {
    dispatch_visit(call, take_message);
}

static void post(struct call *call) {
    if (check_origin(call)) body_read_bytes(call, find_node);
}

/* A sandbox or a session that the URL names is not one client's to end. */
static void end_session(struct call *call) {
    const char *owner = call->caller.owner;
    struct address address;
    if (!check_origin(call) || !read_address(call, &no_request, &address)) return;
    bool is_own = !address.name[0];
    if (!read_client(call, &no_request, &address)) return;
    visits_cancel(call, address.client, NULL);
    struct tenant *tenant = NULL;
    if (is_own) {
        const char *id = OR_DEFAULT(session_find(call->api, owner, address.name), "");
        tenant = tenant_find_owned(call->service, owner, id);
        struct error err;
        if (tenant && tenant->move && tenant_check_at_hand(tenant, &err) < 0) return call_fail(call, &err);
        session_remove(call->api, owner, address.name);
        session_abandon_creation(call->api, owner, address.name);
    }
    if (tenant && tenant->state != TENANT_ENDED)
        order_kill(call->tenant = tenant_hold(tenant), call_order(call, call_confirm));
    else
        call_confirm(call);
}

const struct route mcp_routes[] = {
    {"DELETE", "/mcp", end_session, .access = FOR_KEYS, .locus = AT_SESSION},
    {"POST", "/mcp", post, .access = FOR_KEYS},
    {0},
};
