/* IP addresses of both families as one type, and the ranges that are not the public internet. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

#define IP_BITS 128
#define IP4_BITS 32
#define IP_TEXT_BYTES INET6_ADDRSTRLEN

/* An IPv4 address is held as ::ffff:a.b.c.d, so that no spelling of one can pass for something else. */
struct ip {
    uint8_t bytes[16];
};

struct ip_range {
    struct ip ip;
    unsigned bits; /* of IP_BITS, for IPv4 too */
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in ip4;
    struct sockaddr_in6 ip6;
};

bool ip_parse(struct ip *ip, const char *text);
/* From 4 or 16 bytes. */
bool ip_from_bytes(struct ip *ip, const void *bytes, size_t len);
bool ip_is_4(const struct ip *ip);
const char *ip_format(const struct ip *ip, char text[static IP_TEXT_BYTES]);
union socket_address ip_with_port(const struct ip *ip, uint16_t port);
/* The IPv4 address that one of a NAT64 gateway leads to; any other as it is. */
struct ip ip_unwrapped(const struct ip *ip);

bool ip_range_has(const struct ip_range *range, const struct ip *ip);

/* NULL for a public address. Else what kind it is, such as "private", and in *bits how narrow a range must be
 * to lie within that kind. */
const char *ip_special_kind(const struct ip *ip, unsigned *bits);
/* Whether it leads to this machine, if only by way of a NAT64 gateway. It asks the kernel, which answers at
 * once; if that fails, yes. */
bool ip_is_own(const struct ip *ip);
