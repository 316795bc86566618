#include "host/http/address.h"

#include "protocol/base/text.h"
#include <stdlib.h>
#include <string.h>

#define IPV4_AS_IPV6 "::ffff:"

static bool parse_port(struct address *address, const char *text) {
    if (!*text) return true;
    if (*text++ != ':' || !*text || text[strspn(text, "0123456789")]) return false;
    return text_format(address->port, sizeof address->port, "%s", text) >= 0 &&
           strtoul(text, NULL, 10) <= UINT16_MAX;
}

bool address_parse(struct address *address, const char *text, size_t len) {
    *address = (struct address){0};
    char copy[sizeof *address];
    if (text_format(copy, sizeof copy, "%.*s", (int)len, text) < 0) return false;

    bool has_brackets = *copy == '[';
    const char *host = copy + has_brackets, *end = has_brackets ? strchr(host, ']') : strchrnul(host, ':');
    if (!end || end == host) return false;
    return text_format(address->host, sizeof address->host, "%.*s", (int)(end - host), host) >= 0 &&
           parse_port(address, end + has_brackets);
}

struct address address_of_socket(const struct sockaddr_storage *socket) {
    struct address address = {0};
    char host[sizeof address.host] = "";
    getnameinfo((const struct sockaddr *)socket, sizeof *socket, host, sizeof host, address.port,
                sizeof address.port, NI_NUMERICHOST | NI_NUMERICSERV);
    size_t skipped = text_starts_with(host, IPV4_AS_IPV6) ? strlen(IPV4_AS_IPV6) : 0;
    text_format(address.host, sizeof address.host, "%s", host + skipped);
    return address;
}
