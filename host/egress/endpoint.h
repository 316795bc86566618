/* Host names, and hosts with ports, as people write them. */
#pragma once

#include "host/egress/ip.h"
#include "protocol/message.h"

#define ENDPOINT_TEXT_BYTES (HOST_NAME_MAX_LEN + sizeof "[]:65535")

struct endpoint {
    char host[HOST_NAME_MAX_LEN + 1]; /* in lower case, without brackets or a final dot */
    const char *port;                 /* what follows the colon in the text, or NULL */
};

/* Splits HOST, HOST:PORT, V6, [V6] or [V6]:PORT, and checks neither part. */
bool endpoint_split(struct endpoint *endpoint, const char *text);
/* Reads a decimal number of at most `most` off the front. */
bool endpoint_take_number(const char **text, unsigned most, unsigned *number);
/* Reads an address and a port. If *port is not negative, it is the default. */
bool endpoint_parse_ip(const char *text, struct ip *ip, int *port);
/* Leaves out a port of 0. */
const char *endpoint_format(char text[static ENDPOINT_TEXT_BYTES], const char *host, uint16_t port);

/* Lower-case labels that no resolver or proxy could take for an address. */
bool is_host_name(const char *name);
