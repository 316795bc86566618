#include "host/egress/endpoint.h"

#include <stdio.h>
#include <string.h>

#define MAX_LABEL_LEN 63
#define DIGITS "0123456789"

bool endpoint_split(struct endpoint *endpoint, const char *text) {
    const char *bracket = text[0] == '[' ? strchr(text, ']') : NULL;
    const char *colon = strchr(OR_DEFAULT(bracket, text), ':');
    if (!bracket && colon != strrchr(text, ':')) colon = NULL;
    const char *end = OR_DEFAULT(colon, strchr(text, '\0'));
    if (end > text && end[-1] == '.') end--;

    size_t len = 0;
    for (const char *at = bracket ? text + 1 : text; at < end; at++) {
        if (len == HOST_NAME_MAX_LEN) return false;
        if (at != bracket) endpoint->host[len++] = (char)(*at >= 'A' && *at <= 'Z' ? *at - 'A' + 'a' : *at);
    }
    endpoint->host[len] = '\0';
    endpoint->port = colon ? colon + 1 : NULL;
    return len > 0 &&
           (!bracket || (strchr(endpoint->host, ':') && (bracket + 1 == end || bracket[1] == '/')));
}

bool endpoint_take_number(const char **text, unsigned most, unsigned *number) {
    size_t len = strspn(*text, DIGITS);
    *number = 0;
    for (size_t i = 0; i < len && *number <= most; i++) *number = *number * 10 + (unsigned)((*text)[i] - '0');
    *text += len;
    return len > 0 && *number <= most;
}

bool endpoint_parse_ip(const char *text, struct ip *ip, int *port) {
    struct endpoint endpoint;
    unsigned given;
    if (!endpoint_split(&endpoint, text) || !ip_parse(ip, endpoint.host)) return false;
    if (!endpoint.port) return *port >= 0;
    if (!endpoint_take_number(&endpoint.port, UINT16_MAX, &given) || *endpoint.port) return false;
    *port = (int)given;
    return true;
}

const char *endpoint_format(char text[static ENDPOINT_TEXT_BYTES], const char *host, uint16_t port) {
    if (!port)
        snprintf(text, ENDPOINT_TEXT_BYTES, "%.*s", HOST_NAME_MAX_LEN, host);
    else
        snprintf(text, ENDPOINT_TEXT_BYTES, strchr(host, ':') ? "[%.*s]:%u" : "%.*s:%u", HOST_NAME_MAX_LEN,
                 host, port);
    return text;
}

bool is_host_name(const char *name) {
    if (strlen(name) > HOST_NAME_MAX_LEN) return false;
    for (size_t len;; name += len + 1) {
        len = strspn(name, "abcdefghijklmnopqrstuvwxyz-_" DIGITS);
        if (len == 0 || len > MAX_LABEL_LEN || (name[len] && name[len] != '.')) return false;
        if (!name[len]) return strspn(name, DIGITS) < len && strncmp(name, "0x", 2) != 0;
    }
}
