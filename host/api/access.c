/* OpenSSL 3 frowns on SHA256_CTX, but copies no other state without allocating. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include "host/api/access.h"

#include "host/api/cluster/node.h"
#include "host/api/fields.h"
#include "host/api/ports/name.h"
#include "host/api/ports/pass.h"
#include "host/api/state.h"
#include "host/api/verdict.h"
#include "host/disk/members.h"
#include "host/http/encoding.h"
#include "host/service/volumes/catalogue.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <string.h>
#include <strings.h>

#define SIGNATURE_PREFIX "v1_"
#define MAX_SIGNED_BYTES 8192
#define TRAFFIC_HEADER "E2B-Traffic-Access-Token"

/* The credentials of that scheme in the Authorization header, or NULL. */
static const char *credentials(const struct call *call, const char *scheme) {
    const char *value = http_header(call->exchange, "Authorization");
    return value && strncasecmp(value, scheme, strlen(scheme)) == 0 ? value + strlen(scheme) : NULL;
}

static int set_user(struct call *call, const char *user, size_t len, struct error *err) {
    return len == 0 || (call->user = strndup(user, len)) ? 0 : error_no_memory(err);
}

static int read_user(struct call *call, struct error *err) {
    const char *named = http_query(call->exchange, call->route->access == FOR_OWNER ? "user" : "username");
    const char *basic = credentials(call, "Basic ");
    if (named || !basic || call->route->access == FOR_OWNER)
        return set_user(call, named, named ? strlen(named) : 0, err);
    AUTO(buffer_free) struct buffer pair = {0};
    if (base64_decode(&pair, basic) < 0)
        return error_set(err, EINVAL, "the user's name in the Authorization header is not in base64");
    const char *text = (const char *)buffer_bytes(&pair).data;
    const char *colon = text ? memchr(text, ':', pair.len) : NULL;
    return text ? set_user(call, text, colon ? (size_t)(colon - text) : pair.len, err) : 0;
}

static int refuse_sandbox(const char *id, struct error *err) {
    error_format(err, ESANDBOX_GONE, "the sandbox %.64s was not found", id);
    return error_remedy(err, "it has ended, or is another key's");
}

/* ---- Keys ---- */

static const char *key_of(const struct call *call) {
    return OR_DEFAULT(http_header(call->exchange, "X-API-Key"), credentials(call, "Bearer "));
}

static int check_key(struct call *call, struct error *err) {
    const char *key = key_of(call);
    if (key && keyring_find(call->service->keyring, key, &call->caller)) return 0;
    error_format(err, EUNAUTHORIZED, "%s",
                 key ? "the API key is unknown, or has been revoked" : "no API key was given");
    return error_remedy(err,
                        "send the one that `kiln env` prints, or one from `kiln key create`, as X-API-Key");
}

bool access_has_key(struct call *call) {
    return check_key(call, &(struct error){0}) == 0;
}

bool access_is_operators(const struct call *call) {
    return call->api->node &&
           seal_is_operators(&call->api->node->seal, http_header(call->exchange, OPERATOR_HEADER));
}

static int check_operator(struct call *call, struct error *err) {
    if (check_key(call, err) < 0) return -1;
    if (access_is_operators(call)) return 0;
    if (!call->api->node) {
        error_format(err, ENOTSUP, "this server is not a node of a cluster");
        return error_remedy(err, "start it with --etcd; on its own, it drains with --on-stop");
    }
    error_format(err, EACCES, "only the cluster's operator may do that");
    return error_remedy(err, "run `kiln node` with the KILN_HOME of a node");
}

static int check_owner(struct call *call, const char *id, struct error *err) {
    if (check_key(call, err) < 0) return -1;
    struct tenant *tenant = tenant_find_owned(call->service, call->caller.owner, id);
    if (!tenant) return call->route->flags & OUTLIVES_SANDBOX ? 0 : refuse_sandbox(id, err);
    call->tenant = tenant_hold(tenant);
    return 0;
}

/* ---- Tokens and signatures, which are good for as long as the sandbox's owner has a key ---- */

static int admit_to(struct call *call, struct tenant *tenant, const char *how, struct error *err) {
    if (!keyring_has_owner(call->service->keyring, tenant->owner))
        return error_set(err, EUNAUTHORIZED, "all keys of this sandbox's owner have been revoked");
    snprintf(call->caller.name, sizeof call->caller.name, "%s", how);
    memcpy(call->caller.owner, tenant->owner, sizeof tenant->owner);
    call->tenant = tenant_hold(tenant);
    return 0;
}

static bool has_token(const struct tenant *tenant, const char *token) {
    return strlen(token) == TOKEN_BYTES && CRYPTO_memcmp(token, tenant->token, TOKEN_BYTES) == 0;
}

/* Older SDKs send the token alone. */
static struct tenant *find_bearer(struct list *tenants, const char *token) {
    LIST_EACH (struct tenant, tenant, tenants, in_service)
        if (tenant->state != TENANT_STARTING && has_token(tenant, token)) return tenant;
    return NULL;
}

static int check_token(struct call *call, const char *id, struct error *err) {
    const char *token = http_header(call->exchange, "X-Access-Token");
    if (!token && id[0] && key_of(call)) return check_owner(call, id, err);
    if (!token) {
        error_format(err, EUNAUTHORIZED, "no access token was given");
        return error_remedy(
            err, "send the sandbox's id as E2b-Sandbox-Id, and its envdAccessToken as X-Access-Token");
    }
    struct service *service = call->service;
    struct tenant *tenant =
        id[0] ? tenant_find(service, id)
              : OR_DEFAULT(find_bearer(&service->tenants, token), find_bearer(&service->ended, token));
    if (!tenant) return refuse_sandbox(id[0] ? id : "of that token", err);
    if (!has_token(tenant, token))
        return error_set(err, EUNAUTHORIZED, "the access token is not this sandbox's");
    return admit_to(call, tenant, "token", err);
}

void traffic_token_of(const struct tenant *tenant, char token[static TOKEN_BYTES + 1]) {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    char text[TOKEN_BYTES + sizeof "traffic:"];
    SHA256((const uint8_t *)text, (size_t)snprintf(text, sizeof text, "traffic:%s", tenant->token), digest);
    text_hex(token, digest, TOKEN_BYTES / 2);
}

static int match_traffic_token(const struct tenant *tenant, const char *given, int code, struct error *err) {
    char token[TOKEN_BYTES + 1];
    traffic_token_of(tenant, token);
    if (strlen(given) == TOKEN_BYTES && CRYPTO_memcmp(given, token, TOKEN_BYTES) == 0) return 0;
    return error_set(err, code, "the traffic access token is not this sandbox's");
}

static int check_traffic_token(struct call *call, const char *id, const char *given, struct error *err) {
    struct tenant *tenant = tenant_find(call->service, id);
    if (!tenant) return refuse_sandbox(id, err);
    if (match_traffic_token(tenant, given, EUNAUTHORIZED, err) < 0) return -1;
    return admit_to(call, tenant, "token", err);
}

struct signature {
    struct buffer digest;
    char before[MAX_SIGNED_BYTES]; /* the token, in what was signed */
    char after[32];
    const char *id;
};

static struct tenant *find_signer(struct list *tenants, const struct signature *signature) {
    SHA256_CTX shared;
    SHA256_Init(&shared);
    SHA256_Update(&shared, signature->before, strlen(signature->before));
    LIST_EACH (struct tenant, tenant, tenants, in_service) {
        uint8_t digest[SHA256_DIGEST_LENGTH];
        if (tenant->state == TENANT_STARTING || (signature->id[0] && strcmp(signature->id, tenant->id) != 0))
            continue;
        SHA256_CTX own = shared;
        SHA256_Update(&own, tenant->token, TOKEN_BYTES);
        SHA256_Update(&own, signature->after, strlen(signature->after));
        SHA256_Final(digest, &own);
        if (CRYPTO_memcmp(digest, buffer_bytes(&signature->digest).data, sizeof digest) == 0) return tenant;
    }
    return NULL;
}

/* A + that its URL did not escape has become a space. */
static bool decode_digest(struct buffer *digest, const char *given) {
    char text[BASE64_LEN(SHA256_DIGEST_LENGTH) + 1];
    if (!text_starts_with(given, SIGNATURE_PREFIX) ||
        text_format(text, sizeof text, "%s", given + strlen(SIGNATURE_PREFIX)) < 0)
        return false;
    for (char *space; (space = strchr(text, ' '));) *space = '+';
    return base64_decode(digest, text) == 0 && digest->len == SHA256_DIGEST_LENGTH;
}

/* A signed URL names no sandbox, so each one's token is tried. */
static int check_signature(struct call *call, const char *id, const char *given, struct error *err) {
    const char *path = OR_DEFAULT(http_query(call->exchange, "path"), "");
    const char *expiry = http_query(call->exchange, "signature_expiration");
    const char *operation = strcmp(http_method(call->exchange), "GET") == 0 ? "read" : "write";
    struct signature signature = {.id = id};
    struct tenant *tenant = NULL;
    uint64_t expiry_s = MAX_COUNT;
    if (decode_digest(&signature.digest, given) && (!expiry || parse_count(expiry, &expiry_s)) &&
        !strchr(OR_DEFAULT(call->user, ""), ':') &&
        text_format(signature.before, sizeof signature.before, "%s:%s:%s:", path, operation,
                    OR_DEFAULT(call->user, "")) >= 0 &&
        (!expiry || text_format(signature.after, sizeof signature.after, ":%s", expiry) >= 0))
        tenant = OR_DEFAULT(find_signer(&call->service->tenants, &signature),
                            find_signer(&call->service->ended, &signature));
    buffer_free(&signature.digest);
    if (!tenant) return error_set(err, EUNAUTHORIZED, "invalid signature");
    if ((int64_t)expiry_s < time_now_ms() / 1000)
        return error_set(err, EUNAUTHORIZED, "signature is already expired");
    return admit_to(call, tenant, "signature", err);
}

/* ---- Volumes. A token is "SECRET.NAME@OWNER", which says where to look. ---- */

json_t *access_volume_token(const struct kiln_volume *volume, const char *owner) {
    return json_sprintf("%s.%s@%s", volume->secret, volume->name, owner);
}

/* All failures look alike, so that nobody learns of others' volumes. */
json_t *access_find_volume(struct call *call, struct error *err) {
    AUTO_FREE char *token = strdup(OR_DEFAULT(credentials(call, "Bearer "), ""));
    char secret[VOLUME_SECRET_BYTES + 1], *owner = token;
    const char *given = strsep(&owner, "."), *name = strsep(&owner, "@");
    json_auto_t *volume = owner ? volume_find(call->service->broker, owner, name, secret, err) : NULL;
    if (volume && strlen(given) == strlen(secret) && CRYPTO_memcmp(given, secret, strlen(secret)) == 0 &&
        says(volume, "id", call->segments[0]) && keyring_has_owner(call->service->keyring, owner)) {
        snprintf(call->caller.name, sizeof call->caller.name, "token");
        snprintf(call->caller.owner, sizeof call->caller.owner, "%s", owner);
        return json_incref(volume);
    }
    error_format(err, EUNAUTHORIZED,
                 "that is not the volume's token, or the volume is removed, or its owner's keys are revoked");
    error_format_remedy(err, "send the token from GET /volumes/ID, as Authorization: Bearer TOKEN");
    return NULL;
}

static int check_volume_token(struct call *call, struct error *err) {
    json_auto_t *volume = access_find_volume(call, err);
    return volume ? 0 : -1;
}

/* ---- Ports, which are refused with 403 as by E2B ---- */

static int check_entry(const struct call *call, const struct tenant *tenant, uint32_t port,
                       struct error *err) {
    if (call->route->access == FOR_LINK)
        return pass_check_link(tenant, port, OR_DEFAULT(http_query(call->exchange, "pass"), ""), err);
    if (!tenant->wishes.is_private) return 0;
    const char *token = http_header(call->exchange, TRAFFIC_HEADER);
    return token ? match_traffic_token(tenant, token, EACCES, err)
                 : pass_check_cookie(tenant, port, call->exchange, err);
}

static int check_visitor(struct call *call, struct destination to, struct error *err) {
    struct tenant *tenant = tenant_find(call->service, to.id);
    if (tenant)
        return check_entry(call, tenant, to.port, err) < 0 ? -1 : admit_to(call, tenant, "visitor", err);
    error_format(err, ESANDBOX_GONE, "the sandbox %s was not found", to.id);
    return error_remedy(err, "it has ended, or its id is mistyped");
}

bool access_is_credential(const struct call *call, const struct http_header *header) {
    struct service *service = call->service;
    const char *secret = header->value;
    if (strcasecmp(header->name, TRAFFIC_HEADER) == 0) return true;
    const char *space = strrchr(secret, ' ');
    if (strcasecmp(header->name, "Authorization") == 0)
        secret = space ? space + 1 : secret;
    else if (strcasecmp(header->name, "X-API-Key") != 0 && strcasecmp(header->name, "X-Access-Token") != 0)
        return false;
    struct api_key key;
    return strlen(secret) == TOKEN_BYTES
               ? find_bearer(&service->tenants, secret) != NULL
               : strlen(secret) == KEY_SECRET_BYTES && keyring_find(service->keyring, secret, &key);
}

int access_grant(struct call *call, struct error *err) {
    enum access access = call->route->access;
    if (access == FOR_ALL || access == FOR_NODES) return 0;
    if (access == FOR_OPERATOR) return check_operator(call, err);
    if (access == FOR_KEYS) return check_key(call, err);
    if (access == FOR_VOLUME) return check_volume_token(call, err);
    struct destination to = destination_of(call->api, call->exchange);
    if (access == FOR_VISITORS || access == FOR_LINK) return check_visitor(call, to, err);
    if (read_user(call, err) < 0) return -1;
    if (access == FOR_OWNER) return check_owner(call, call->segments[0], err);
    const char *traffic_token = access == FOR_TRAFFIC ? http_header(call->exchange, TRAFFIC_HEADER) : NULL;
    if (traffic_token) return check_traffic_token(call, to.id, traffic_token, err);
    const char *signature = access == FOR_SIGNATURE ? http_query(call->exchange, "signature") : NULL;
    return signature ? check_signature(call, to.id, signature, err) : check_token(call, to.id, err);
}

bool access_would_grant(struct call *call) {
    bool would = access_grant(call, &(struct error){0}) == 0;
    tenant_release(TAKE(call->tenant));
    free(TAKE(call->user));
    call->caller = (struct api_key){0};
    return would;
}
