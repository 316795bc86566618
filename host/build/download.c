#include "host/build/download.h"

#include "host/build/tell.h"
#include "host/egress/dialler.h"
#include "host/egress/policy.h"
#include "host/http/client.h"
#include "host/loop/handles.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <inttypes.h>

#define MAX_REDIRECTS 10
#define SILENCE_MS 60000

struct url {
    char text[MAX_URL_BYTES];
    size_t origin_len; /* with the scheme */
    bool is_secure;
    char host[HOST_NAME_MAX_LEN + 1];
    uint16_t port;
};

/* One request. It is judged, resolved, judged by each address, dialled and fetched. */
struct hop {
    struct build *build;
    struct download *request;
    const struct url *url;
    bool is_first_host;
    struct policy policy;
    struct proxy proxy;

    struct alarm *silence;
    struct resolver *resolver;
    struct query query;
    struct dialler *dialler;
    struct fetch *fetch;

    struct kiln_connection connection;
    char address[IP_TEXT_BYTES], location[MAX_URL_BYTES];
    uint64_t started_ms;
    bool is_over;
    struct error failure;
};

static int parse_url(struct url *url, struct error *err) {
    struct endpoint endpoint;
    struct ip ip;
    unsigned port;
    url->text[strcspn(url->text, "#")] = '\0';
    url->is_secure = strncasecmp(url->text, "https://", strlen("https://")) == 0;
    const char *start = url->text + strnlen(url->text, strlen(url->is_secure ? "https://" : "http://"));
    char origin[ENDPOINT_TEXT_BYTES];
    size_t len = strcspn(start, "/?");
    if ((!url->is_secure && strncasecmp(url->text, "http://", strlen("http://")) != 0) ||
        text_format(origin, sizeof origin, "%.*s", (int)len, start) < 0 ||
        !endpoint_split(&endpoint, origin) ||
        (!is_host_name(endpoint.host) && !ip_parse(&ip, endpoint.host)) ||
        (endpoint.port &&
         (!endpoint_take_number(&endpoint.port, UINT16_MAX, &port) || *endpoint.port || !port)))
        return error_set(err, EINVAL, "\"%.200s\" is no HTTP URL that kiln can fetch", url->text);
    url->origin_len = (size_t)(start - url->text) + len;
    url->port = endpoint.port ? (uint16_t)port : url->is_secure ? 443 : 80;
    memcpy(url->host, endpoint.host, sizeof url->host);
    return 0;
}

/* ---- A hop's steps, from the last to the first ---- */

static void end(struct hop *hop, const struct error *failure) {
    if (!hop->is_over && failure) hop->failure = *failure;
    hop->is_over = true;
}

static void on_silence(void *data) {
    end(data, &(struct error){ETIMEDOUT, "it was silent for a minute", "try again"});
}

static void on_fetched(void *data, const struct error *failure) {
    struct hop *hop = data;
    hop->fetch = NULL;
    end(hop, failure);
}

static size_t on_body(void *data, struct bytes bytes) {
    struct hop *hop = data;
    struct error err;
    alarm_set(hop->silence, SILENCE_MS);
    if ((hop->connection.received_bytes += bytes.len) > hop->request->max_bytes) {
        error_format(&err, EFBIG, "its reply is over the limit of %" PRIu64 " bytes",
                     hop->request->max_bytes);
        end(hop, &err);
    } else if (write_all(hop->request->fd, bytes.data, bytes.len) < 0) {
        error_format_errno(&err, "keep its reply");
        end(hop, &err);
    }
    return bytes.len;
}

static void on_head(void *data, int status, const struct http_header *headers) {
    struct hop *hop = data;
    const char *challenge = hop->is_first_host ? http_find_header(headers, "WWW-Authenticate") : NULL;
    hop->request->status = status;
    snprintf(hop->request->challenge, sizeof hop->request->challenge, "%s", OR_DEFAULT(challenge, ""));
    if (status / 100 == 3)
        snprintf(hop->location, sizeof hop->location, "%s",
                 OR_DEFAULT(http_find_header(headers, "Location"), ""));
}

static void on_dialled(void *data, int fd, const struct ip *ip, const struct error *error) {
    struct hop *hop = data;
    const struct download *request = hop->request;
    const struct http_header headers[] = {
        {"User-Agent", "kiln/" KILN_VERSION},
        {"Accept", request->accept},
        {"Authorization", hop->is_first_host ? request->authorization : NULL},
        {0}};
    struct fetch_options options = {
        .url = hop->url->text,
        .authority = text_or_null(json_object_get(hop->build->task, "network"), "authority"),
        .headers = headers,
        .on_head = on_head,
        .on_body = on_body,
        .on_done = on_fetched,
        .data = hop};
    struct error err;
    if (ip) ip_format(ip, hop->address);
    if (error || fetch_start_over(&hop->build->loop, fd, &options, &hop->fetch, &err) < 0) {
        end(hop, OR_DEFAULT(error, &err));
        return;
    }
    hop->connection.passage = KILN_CONNECTED;
    tell_connection(&hop->connection);
}

static bool is_allowed(struct hop *hop, const struct ip *ip) {
    static struct refusal refusal;
    struct aim aim = {is_host_name(hop->url->host) ? hop->url->host : NULL, hop->url->port, ip,
                      ip && ip_is_own(ip)};
    if (!hop->request->obeys_rules || policy_judge(&hop->policy, &aim, &refusal)) return true;
    hop->failure = refusal.error;
    hop->connection.rule = refusal.rule;
    hop->connection.needs_operator = refusal.needs_operator;
    return false;
}

/* As for a sandbox, what is near is dialled directly; and as a proxy picks its own address, all must pass. */
static void dial(struct hop *hop, const struct addresses *found) {
    struct dial_order order = {.port = hop->url->port,
                               .host = hop->url->host,
                               .resolver = hop->resolver,
                               .on_done = on_dialled,
                               .data = hop};
    struct addresses near = {0};
    for (size_t i = 0; i < found->count; i++) {
        struct ip ip = ip_unwrapped(&found->each[i]);
        if (!is_allowed(hop, &found->each[i])) continue;
        order.addresses.each[order.addresses.count++] = found->each[i];
        if (ip_is_own(&ip) || ip_special_kind(&ip, &(unsigned){0})) near.each[near.count++] = found->each[i];
    }
    if (hop->proxy.kind && near.count) order.addresses = near;
    if (hop->proxy.kind && !near.count) order.proxy = &hop->proxy;
    hop->is_over = hop->failure.code && (order.proxy || !order.addresses.count);
    if (hop->is_over) return;
    hop->failure.code = 0;
    hop->connection.rule = "";
    hop->is_over = dialler_open(&hop->build->loop, &order, &hop->dialler, &hop->failure) < 0;
}

static void on_resolved(struct query *query, const struct addresses *addresses, const struct error *error) {
    struct hop *hop = CONTAINER_OF(query, struct hop, query);
    if (error && !hop->proxy.kind)
        end(hop, error);
    else
        dial(hop, error ? &(struct addresses){0} : addresses);
}

static int begin(struct hop *hop, struct error *err) {
    const struct kiln_network_options *network = &hop->build->network;
    const struct kiln_rules *ceiling = &hop->build->ceiling;
    struct addresses literal = {.count = 1};
    hop->policy = (struct policy){.has_ceiling = network->ceiling, .own_port = (uint16_t)network->own_port};
    if (rules_parse(&hop->policy.rules, network->rules.allow, network->rules.deny, err) < 0 ||
        rules_parse(&hop->policy.ceiling, ceiling->allow, ceiling->deny, err) < 0 ||
        (network->proxy && proxy_parse(&hop->proxy, network->proxy, err) < 0) ||
        resolver_open(&hop->build->loop, network->resolver, &hop->resolver, err) < 0)
        return -1;
    if (!(hop->silence = alarm_open(&hop->build->loop, on_silence, hop))) return error_no_memory(err);
    alarm_set(hop->silence, SILENCE_MS);
    if (ip_parse(&literal.each[0], hop->url->host))
        dial(hop, &literal);
    else if (is_allowed(hop, NULL))
        return resolver_ask(hop->resolver, hop->url->host, &hop->query, err);
    else
        hop->is_over = true;
    return 0;
}

static void hop_close(struct hop *hop) {
    kiln_error error = {.code = hop->failure.code};
    text_escape(error.message, sizeof error.message, hop->failure.message, strlen(hop->failure.message),
                TEXT_ONE_LINE);
    struct kiln_connection *connection = &hop->connection;
    connection->passage = connection->passage == KILN_CONNECTED ? KILN_DISCONNECTED
                          : error.code == EACCES                ? KILN_REFUSED
                                                                : KILN_UNREACHABLE;
    connection->error = error.code ? &error : NULL;
    connection->wall_ms = monotonic_ms() - hop->started_ms;
    tell_connection(connection);

    if (hop->fetch) fetch_cancel(hop->fetch);
    dialler_close(&hop->dialler);
    list_remove(&hop->query.node);
    resolver_close(&hop->resolver);
    alarm_close(&hop->silence);
    policy_free(&hop->policy);
}

/* ---- Redirects ---- */

/* How much of a URL stays before a location that is relative to it. */
static size_t kept_of(const struct url *url, const char *location) {
    if (strstr(location, "://") == location + strcspn(location, ":/?")) return 0;
    if (text_starts_with(location, "//")) return strcspn(url->text, "/");
    size_t kept = location[0] == '/' ? url->origin_len : strcspn(url->text, "?");
    while (kept > url->origin_len && url->text[--kept] != '/') continue;
    return kept;
}

static int follow(struct url *url, const char *location, struct error *err) {
    struct url next = {0};
    size_t kept = kept_of(url, location);
    bool is_relative = kept && location[0] != '/';
    if (text_format(next.text, sizeof next.text, "%.*s%s%s", (int)kept, url->text, is_relative ? "/" : "",
                    location) < 0)
        return error_errno(err, "follow its redirect");
    if (parse_url(&next, err) < 0) return -1;
    if (url->is_secure && !next.is_secure)
        return error_set(err, EPROTO, "it redirects from HTTPS to plain HTTP");
    *url = next;
    return 0;
}

/* Returns 1 after a redirect. */
static int take_hop(struct build *build, struct download *request, struct url *url, const struct url *first,
                    struct error *err) {
    static uint64_t last_id = 1ULL << 32; /* apart from those of the steps */
    const struct url asked = *url;
    AUTO(hop_close)
    struct hop hop = {
        build,
        request,
        &asked,
        .is_first_host = strcmp(url->host, first->host) == 0 && url->port == first->port,
        .query.on_answer = on_resolved,
        .connection = {KILN_UNREACHABLE, ++last_id, asked.host, hop.address, url->port, .rule = ""},
        .started_ms = monotonic_ms()};
    if (ftruncate(request->fd, 0) < 0 || lseek(request->fd, 0, SEEK_SET) < 0)
        return error_errno(err, "keep its reply");
    if (begin(&hop, err) < 0 || await_flag(&build->loop, &hop.is_over, err) < 0)
        return ERROR_RESULT(hop.failure = *err);
    if (hop.failure.code) return ERROR_RESULT(*err = hop.failure);
    return hop.location[0] ? follow(url, hop.location, err) ?: 1 : 0;
}

int download(struct build *build, struct download *request, struct error *err) {
    struct url first = {0};
    if (text_format(first.text, sizeof first.text, "%s", request->url) < 0)
        return error_errno(err, "%.200s", request->url);
    if (parse_url(&first, err) < 0) return -1;
    struct url url = first;
    for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
        int status = take_hop(build, request, &url, &first, err);
        if (status < 0) return error_wrap(err, "fetch from %.*s", (int)url.origin_len, url.text);
        if (status == 0) return 0;
    }
    return error_set(err, ELOOP, "%.*s redirects more than %d times", (int)first.origin_len, first.text,
                     MAX_REDIRECTS);
}
