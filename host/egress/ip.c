#include "host/egress/ip.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/macros.h"
#include <arpa/inet.h>
#include <string.h>

#include <linux/rtnetlink.h>

#define IP4_AT 12

/* clang-format off */
#define IP4(a, b, c, d, bits) {{{[10] = 0xff, 0xff, a, b, c, d}}, IP_BITS - IP4_BITS + (bits)}
#define IP6(bits, ...) {{{__VA_ARGS__}}, bits}

/* The first that fits counts. */
static const struct {
    struct ip_range range;
    const char *kind;
} specials[] = {
    {IP4(169, 254, 169, 254, 32), "metadata"},
    {IP4(169, 254, 170, 2, 32), "metadata"},   /* Amazon's, for containers */
    {IP4(100, 100, 100, 200, 32), "metadata"}, /* Alibaba's */
    {IP4(168, 63, 129, 16, 32), "metadata"},   /* Azure's */
    {IP4(192, 0, 0, 192, 32), "metadata"},     /* Oracle's */
    {IP6(128, 0xfd, 0x00, 0x0e, 0xc2, [14] = 0x02, 0x54), "metadata"},
    {IP6(128, 0xfd, 0x20, 0x00, 0xce, [14] = 0x02, 0x54), "metadata"},
    {IP4(127, 0, 0, 0, 8), "loopback"},
    {IP6(128, [15] = 1), "loopback"},
    {IP4(10, 0, 0, 0, 8), "private"},
    {IP4(172, 16, 0, 0, 12), "private"},
    {IP4(192, 168, 0, 0, 16), "private"},
    {IP4(100, 64, 0, 0, 10), "private"},
    {IP6(7, 0xfc), "private"},
    {IP4(169, 254, 0, 0, 16), "link-local"},
    {IP6(10, 0xfe, 0x80), "link-local"},
    {IP4(0, 0, 0, 0, 8), "reserved"},
    {IP4(192, 0, 0, 0, 24), "reserved"},
    {IP4(198, 18, 0, 0, 15), "reserved"},
    {IP4(224, 0, 0, 0, 3), "reserved"},
    {IP6(32, 0x20, 0x01, 0, 0), "reserved"}, /* Teredo and 6to4, which lead to any IPv4 address */
    {IP6(16, 0x20, 0x02), "reserved"},
    {IP4(0, 0, 0, 0, 0), NULL},
    {IP6(3, 0x20), NULL},
};

static const struct ip_range all_ip4 = IP4(0, 0, 0, 0, 0), nat64 = IP6(96, 0, 0x64, 0xff, 0x9b);
/* clang-format on */

bool ip_from_bytes(struct ip *ip, const void *bytes, size_t len) {
    if (len != sizeof(struct in_addr) && len != sizeof *ip) return false;
    *ip = all_ip4.ip;
    memcpy(ip->bytes + sizeof *ip - len, bytes, len);
    return true;
}

bool ip_parse(struct ip *ip, const char *text) {
    *ip = all_ip4.ip;
    return inet_pton(AF_INET, text, ip->bytes + IP4_AT) == 1 || inet_pton(AF_INET6, text, ip->bytes) == 1;
}

bool ip_is_4(const struct ip *ip) {
    return memcmp(ip, &all_ip4.ip, IP4_AT) == 0;
}

const char *ip_format(const struct ip *ip, char text[static IP_TEXT_BYTES]) {
    return ip_is_4(ip) ? inet_ntop(AF_INET, ip->bytes + IP4_AT, text, IP_TEXT_BYTES)
                       : inet_ntop(AF_INET6, ip->bytes, text, IP_TEXT_BYTES);
}

union socket_address ip_with_port(const struct ip *ip, uint16_t port) {
    union socket_address address = {
        .ip6 = {.sin6_family = ip_is_4(ip) ? AF_INET : AF_INET6, .sin6_port = htons(port)}};
    if (ip_is_4(ip))
        memcpy(&address.ip4.sin_addr, ip->bytes + IP4_AT, sizeof address.ip4.sin_addr);
    else
        memcpy(&address.ip6.sin6_addr, ip, sizeof *ip);
    return address;
}

struct ip ip_unwrapped(const struct ip *ip) {
    struct ip inner = *ip;
    if (ip_range_has(&nat64, ip)) memcpy(&inner, &all_ip4.ip, IP4_AT);
    return inner;
}

bool ip_range_has(const struct ip_range *range, const struct ip *ip) {
    unsigned whole = range->bits / 8, rest = range->bits % 8;
    return ip_is_4(&range->ip) == ip_is_4(ip) && memcmp(&range->ip, ip, whole) == 0 &&
           (!rest || (range->ip.bytes[whole] ^ ip->bytes[whole]) >> (8 - rest) == 0);
}

const char *ip_special_kind(const struct ip *ip, unsigned *bits) {
    *bits = IP_BITS;
    for (size_t i = 0; i < COUNT_OF(specials); i++) {
        if (!ip_range_has(&specials[i].range, ip)) continue;
        *bits = specials[i].range.bits;
        return specials[i].kind;
    }
    return "reserved";
}

/* A list of the interfaces' addresses would grow stale, and would miss a whole range that is routed here. */
bool ip_is_own(const struct ip *given) {
    const struct ip plain = ip_unwrapped(given), *ip = &plain;
    size_t len = ip_is_4(ip) ? sizeof(struct in_addr) : sizeof *ip;
    struct {
        struct nlmsghdr head;
        struct rtmsg route;
        struct rtattr attribute;
        uint8_t address[sizeof *ip];
    } message = {
        {(uint32_t)NLMSG_LENGTH(sizeof message.route + RTA_LENGTH(len)), RTM_GETROUTE, NLM_F_REQUEST, 0, 0},
        {ip_is_4(ip) ? AF_INET : AF_INET6, .rtm_dst_len = (uint8_t)(8 * len)},
        {(uint16_t)RTA_LENGTH(len), RTA_DST},
        {0}};
    memcpy(message.address, ip->bytes + sizeof *ip - len, len);
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (fd < 0 || send(fd, &message, message.head.nlmsg_len, 0) < 0 ||
        recv(fd, &message, sizeof message, 0) < 0)
        return true;
    return message.head.nlmsg_type == RTM_NEWROUTE && message.route.rtm_type == RTN_LOCAL;
}
