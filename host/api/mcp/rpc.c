#include "host/api/mcp/rpc.h"

#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include "protocol/base/utf8.h"
#include <ctype.h>
#include <string.h>

#define META(name) "io.modelcontextprotocol/" name
#define LAST_WITH_HANDSHAKE "2025-11-25"
#define FRESH_MS 60000 /* how long a client may keep what does not change while the server runs */

#define INSTRUCTIONS                                                                              \
    "These tools work in a private Linux virtual machine, the sandbox. It cannot see the user's " \
    "files. Its files and variables last from one call to the next. Lines that start with "       \
    "[kiln] are notes from the server."

static const char *const revisions[] = {"2026-07-28", LAST_WITH_HANDSHAKE, "2025-06-18",
                                        "2025-03-26", "2024-11-05",        NULL};

static bool is_spoken(const char *revision) {
    for (const char *const *each = revisions; revision && *each; each++)
        if (strcmp(*each, revision) == 0) return true;
    return false;
}

bool revision_has_handshake(const char *revision) {
    return is_spoken(revision) && strcmp(revision, LAST_WITH_HANDSHAKE) <= 0;
}

/* ---- Writing ---- */

static json_t *describe_server(void) {
    return json_pack("{ss ss}", "name", "kiln", "version", KILN_VERSION);
}

json_t *rpc_reply(const struct rpc *rpc, json_t *result) {
    if (rpc->revision) {
        json_auto_t *marks =
            json_pack("{ss s{so}}", "resultType", "complete", "_meta", META("serverInfo"), describe_server());
        json_object_update_recursive(result, marks);
    }
    return json_pack("{ss sO so}", "jsonrpc", "2.0", "id", rpc->id, "result", result);
}

json_t *rpc_refuse(const struct rpc *rpc, enum rpc_code code, const char *format, ...) {
    char words[512];
    va_list args;
    va_start(args, format);
    vsnprintf(words, sizeof words, format, args);
    va_end(args);
    return json_pack("{ss sO? s{si so}}", "jsonrpc", "2.0", "id", rpc->id, "error", "code", code, "message",
                     value_of_text(words));
}

static json_t *meta_member(const struct rpc *rpc, const char *name) {
    return json_object_get(json_object_get(rpc->params, "_meta"), name);
}

static bool is_id(const json_t *value) {
    return json_is_string(value) || json_is_number(value);
}

json_t *rpc_progress(const struct rpc *rpc, uint64_t elapsed_s) {
    json_t *token = meta_member(rpc, "progressToken");
    if (!is_id(token)) return NULL;
    return json_pack("{ss ss s{sO so}}", "jsonrpc", "2.0", "method", "notifications/progress", "params",
                     "progressToken", token, "progress", value_of_count(elapsed_s));
}

/* ---- Reading ---- */

#define REFUSE(...) ERROR_RESULT(*refusal = rpc_refuse(rpc, __VA_ARGS__))

int rpc_check_revision(const struct rpc *rpc, const char *revision, json_t **refusal) {
    if (is_spoken(revision)) return 0;
    *refusal = rpc_refuse(rpc, RPC_UNSUPPORTED_REVISION, "kiln does not speak MCP %.40s", revision);
    json_object_set_new(
        json_object_get(*refusal, "error"), "data",
        json_pack("{so so}", "supported", value_of_texts(revisions), "requested", value_of_text(revision)));
    return -1;
}

static int read_terms(struct rpc *rpc, json_t **refusal) {
    json_t *revision = meta_member(rpc, META("protocolVersion"));
    if (!rpc->id || rpc_is(rpc, "initialize") || (!revision && !rpc_is(rpc, "server/discover"))) return 0;
    rpc->revision = plain_text(revision);
    if (rpc->revision && rpc_check_revision(rpc, rpc->revision, refusal) < 0) return -1;
    if (rpc->revision && json_is_object(meta_member(rpc, META("clientCapabilities")))) return 0;
    return REFUSE(RPC_INVALID_PARAMS,
                  "params._meta must have " META("protocolVersion") " and " META("clientCapabilities"));
}

/* Whether a \u escape is there, of a surrogate whose second digit is among those. */
static bool is_surrogate(const char *at, const char *digits) {
    return strncasecmp(at, "\\ud", 3) == 0 && at[3] && strchr(digits, tolower((unsigned char)at[3])) &&
           at[4] && at[5];
}

/* JavaScript sends half a character where it has cut a string, and jansson would refuse the whole message,
 * leaving no id to reply to. */
static void mend_surrogates(char *text) {
    static const char replacement[] = {'\\', 'u', 'f', 'f', 'f', 'd'};
    const size_t len = sizeof replacement;
    for (char *at = text; (at = strchr(at, '\\')) && at[1]; at += 2) {
        if (is_surrogate(at, "89ab") && is_surrogate(at + len, "cdef"))
            at += len;
        else if (is_surrogate(at, "89abcdef"))
            memcpy(at, replacement, len);
    }
}

static json_t *parse(struct bytes text, json_error_t *fault) {
    const size_t flags = JSON_ALLOW_NUL | JSON_DECODE_ANY;
    text = utf8_without_mark(text);
    const char *start = text.len ? (const char *)text.data : "";
    json_t *message = json_loadb(start, text.len, flags, fault);
    AUTO_FREE char *mended = message ? NULL : strndup(start, text.len);
    if (!mended || strlen(mended) != text.len) return message;
    mend_surrogates(mended);
    return json_loads(mended, flags, fault);
}

int rpc_read(struct rpc *rpc, struct bytes text, json_t **refusal) {
    json_error_t fault;
    json_t *message = parse(text, &fault), *id = json_object_get(message, "id");
    *rpc = (struct rpc){message, .method = ""};
    if (!message) return REFUSE(RPC_PARSE_ERROR, "the message is not JSON: %s", fault.text);
    if (json_is_array(message))
        return REFUSE(RPC_INVALID_REQUEST, "kiln takes no batches; send each message by itself");
    if (json_object_get(message, "result") || json_object_get(message, "error")) return 0;

    const char *method = plain_text(json_object_get(message, "method"));
    rpc->id = is_id(id) ? id : NULL;
    rpc->params = json_object_get(message, "params");
    if (!method || id != rpc->id ||
        strcmp(OR_DEFAULT(plain_text(json_object_get(message, "jsonrpc")), ""), "2.0") != 0)
        return REFUSE(RPC_INVALID_REQUEST,
                      "a request needs \"jsonrpc\": \"2.0\", a method, and a string or a number as its id");
    rpc->method = method;
    return read_terms(rpc, refusal);
}

void rpc_free(struct rpc *rpc) {
    json_decref(TAKE(rpc->message));
}

bool rpc_is(const struct rpc *rpc, const char *method) {
    return strcmp(rpc->method, method) == 0;
}

json_t *rpc_cancelled_id(const struct rpc *rpc) {
    return !rpc->id && rpc_is(rpc, "notifications/cancelled") ? json_object_get(rpc->params, "requestId")
                                                              : NULL;
}

static const char *tool_name(const struct rpc *rpc) {
    return OR_DEFAULT(plain_text(json_object_get(rpc->params, "name")), "");
}

const struct tool *rpc_tool(const struct rpc *rpc, const struct offer *offer) {
    return rpc->id && rpc_is(rpc, "tools/call") ? tool_find(tool_name(rpc), offer->has_handles) : NULL;
}

/* ---- The methods that need no sandbox ---- */

static json_t *introduce(const struct offer *offer) {
    const char *more = OR_DEFAULT(offer->instructions, "");
    char network[NETWORK_WORDS_BYTES];
    offer_word_network(offer, network);
    return json_pack("{s{s{}} ss+++}", "capabilities", "tools", "instructions", INSTRUCTIONS " ", network,
                     more[0] ? " " : "", more);
}

static json_t *shake_hands(const struct rpc *rpc, const struct offer *offer) {
    const char *wanted = plain_text(json_object_get(rpc->params, "protocolVersion"));
    json_t *result = introduce(offer);
    json_object_set_new(result, "protocolVersion",
                        json_string(revision_has_handshake(wanted) ? wanted : LAST_WITH_HANDSHAKE));
    json_object_set_new(result, "serverInfo", describe_server());
    return result;
}

static json_t *cacheable(const struct rpc *rpc, json_t *result) {
    if (rpc->revision)
        json_object_update_new(result, json_pack("{si ss}", "ttlMs", FRESH_MS, "cacheScope", "private"));
    return result;
}

static json_t *discover(const struct rpc *rpc, const struct offer *offer) {
    json_t *result = introduce(offer);
    json_object_set_new(result, "supportedVersions", value_of_texts(revisions));
    return cacheable(rpc, result);
}

json_t *rpc_serve(const struct rpc *rpc, const struct offer *offer) {
    if (rpc_is(rpc, "initialize")) return rpc_reply(rpc, shake_hands(rpc, offer));
    if (rpc_is(rpc, "server/discover")) return rpc_reply(rpc, discover(rpc, offer));
    if (rpc_is(rpc, "ping")) return rpc_reply(rpc, json_object());
    if (rpc_is(rpc, "tools/list"))
        return rpc_reply(rpc, cacheable(rpc, json_pack("{so}", "tools", tools_describe(offer))));
    if (rpc_is(rpc, "tools/call"))
        return rpc_refuse(rpc, RPC_INVALID_PARAMS, "there is no tool \"%.100s\"; tools/list has their names",
                          tool_name(rpc));
    return rpc_refuse(rpc, RPC_NO_METHOD, "kiln has no method \"%.100s\"; it offers only tools", rpc->method);
}
