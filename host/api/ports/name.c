#include "host/api/ports/name.h"

#include "host/api/state.h"
#include "host/http/address.h"
#include <ctype.h>
#include <string.h>

#define ENVD_PORT 49983
#define INTERPRETER_PORT 49999
#define DIGITS "0123456789"
#define ID_LETTERS "abcdefghijklmnopqrstuvwxyz" DIGITS
#define MIN_ID_BYTES 12

uint32_t port_of_text(const char *text) {
    unsigned long port = text[strspn(text, DIGITS)] ? 0 : strtoul(text, NULL, 10);
    return port && port <= UINT16_MAX ? (uint32_t)port : BAD_PORT;
}

int port_check(uint32_t port, struct error *err) {
    return port == BAD_PORT ? error_set(err, EINVAL, "a port is a number from 1 to 65535") : 0;
}

static const char *domain_of(const struct api *api) {
    return OR_DEFAULT(api->options.domain, "localhost");
}

/* Under another domain only a likely id counts, since the server's own name there may begin with digits. */
static bool read_name(const struct api *api, const char *host, struct destination *to) {
    char name[sizeof(struct address)] = "";
    size_t len = MIN(strcspn(host, ":"), sizeof name - 1);
    if (len && host[len - 1] == '.') len--;
    for (size_t i = 0; i < len; i++) name[i] = (char)tolower((uint8_t)host[i]);

    char *id = name + strspn(name, DIGITS), *domain = strchr(id, '.');
    if (id == name || *id != '-' || !domain) return false;
    *id++ = *domain++ = '\0';
    bool is_foreign = strcmp(domain, "localhost") != 0 && strcasecmp(domain, domain_of(api)) != 0;
    if (is_foreign && (strlen(id) < MIN_ID_BYTES || id[strspn(id, ID_LETTERS)])) return false;
    *to = (struct destination){.port = port_of_text(name), .is_by_name = true, .is_foreign = is_foreign};
    snprintf(to->id, sizeof to->id, "%.*s", TENANT_ID_BYTES, id);
    return true;
}

/* The name wins, or a sandbox's page could send headers that lead elsewhere from within its own origin. */
struct destination destination_of(const struct api *api, const struct http_exchange *exchange) {
    struct destination to = {0};
    if (read_name(api, OR_DEFAULT(http_header(exchange, "Host"), ""), &to)) return to;
    const char *port = http_header(exchange, "E2b-Sandbox-Port");
    to.port = port && *port ? port_of_text(port) : 0;
    snprintf(to.id, sizeof to.id, "%s", OR_DEFAULT(http_header(exchange, "E2b-Sandbox-Id"), ""));
    return to;
}

bool destination_is_in_guest(struct destination to) {
    return to.port && to.port != ENVD_PORT && to.port != INTERPRETER_PORT;
}

int destination_check(const struct api *api, struct destination to, struct error *err) {
    if (to.is_foreign) {
        error_format(err, ENOENT, "this server has sandboxes' ports under %s, and not under that domain",
                     domain_of(api));
        return error_remedy(err, "name the domain with `kiln serve --domain`");
    }
    if (to.id[0]) return port_check(to.port, err);
    error_format(err, EINVAL, "the request names a port, but no sandbox");
    return error_remedy(err, "send its id as E2b-Sandbox-Id, or use the host PORT-ID.%s", domain_of(api));
}

/* Anyone can send that header, but only spoils their own links and cookies by it. */
bool is_over_https(const struct http_exchange *exchange) {
    return http_is_encrypted(exchange) ||
           strcasecmp(OR_DEFAULT(http_header(exchange, "X-Forwarded-Proto"), ""), "https") == 0;
}

const char *url_after_host(const char *url, const char *host) {
    const char *rest = url + strcspn(url, ":/?#");
    if (strncmp(rest, "://", strlen("://")) != 0) return NULL;
    rest += strlen("://");
    size_t len = strcspn(rest, "/?#");
    return len == strlen(host) && strncasecmp(rest, host, len) == 0 ? rest + len : NULL;
}

struct origin origin_of_port(const struct call *call, uint32_t port) {
    const char *host = OR_DEFAULT(http_header(call->exchange, "Host"), "");
    struct address server;
    if (!address_parse(&server, host, strlen(host))) server = (struct address){0};
    struct origin origin;
    snprintf(origin.text, sizeof origin.text, "%s://%u-%s.%s%s%s",
             is_over_https(call->exchange) ? "https" : "http", port, call->tenant->id, domain_of(call->api),
             *server.port ? ":" : "", server.port);
    return origin;
}
