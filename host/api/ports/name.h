/* How a request names a sandbox and a port, and how the server names them back. */
#pragma once

#include "host/api/call.h"

#define BAD_PORT UINT32_MAX

/* What a request's host name "<port>-<id>.<domain>", or else its headers, say of where it is going. */
struct destination {
    char id[TENANT_ID_BYTES + 1]; /* empty for none */
    uint32_t port;                /* 0 for none; may be BAD_PORT */
    bool is_by_name;
    bool is_foreign; /* that name is under neither localhost nor the server's domain */
};

struct destination destination_of(const struct api *api, const struct http_exchange *exchange);
/* Whether a program in the guest is meant, and not one of the two services that kiln stands in for. */
bool destination_is_in_guest(struct destination to);
/* For such a one: fails if it has a part missing or wrong. */
int destination_check(const struct api *api, struct destination to, struct error *err);

/* From 1 to 65535, or else BAD_PORT. */
uint32_t port_of_text(const char *text);
int port_check(uint32_t port, struct error *err);

/* Whether the client speaks HTTPS, to the server or to a proxy in front of it. */
bool is_over_https(const struct http_exchange *exchange);
/* What follows the scheme and this host in a URL; or NULL if the URL is another host's. */
const char *url_after_host(const char *url, const char *host);

struct origin {
    char text[320];
};

/* Where the call's client finds that port of its tenant, such as "http://3000-ID.localhost:5456". */
struct origin origin_of_port(const struct call *call, uint32_t port);
