#include "guest/network/syn.h"

#include "guest/network/own.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/macros.h"
#include "protocol/message.h"
#include <fcntl.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netpacket/packet.h>
#include <string.h>

#include <linux/filter.h>

enum {
    ADMITTED = 0x6b696c6e, /* the mark on what the tap sends */
    LISTENER_PORT = 1,     /* which no job is likely to want */
    LOOPBACK_INDEX = 1,
    TCP_FLAGS_AT = 13,
    TAP_BYTES = 2 * MIB, /* for MAX_TUNNELS packets at once */
};

union address {
    struct sockaddr any;
    struct sockaddr_in ip4;
    struct sockaddr_in6 ip6;
};

static int set(int fd, int level, int option, int value) {
    return setsockopt(fd, level, option, &value, sizeof value);
}

#define LOAD(size, at) BPF_STMT(BPF_LD | (size) | BPF_ABS, at)
#define LOAD_MARK LOAD(BPF_W, (uint32_t)(SKF_AD_OFF + SKF_AD_MARK))
#define KEEP BPF_STMT(BPF_RET | BPF_K, UINT32_MAX)
#define DROP BPF_STMT(BPF_RET | BPF_K, 0)
#define DROP_UNLESS(test, value) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 1, 0), DROP
#define DROP_IF(test, value) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, 1), DROP
#define FILTER(...)                                                        \
    (&(struct sock_fprog){COUNT_OF(((struct sock_filter[]){__VA_ARGS__})), \
                          (struct sock_filter[]){__VA_ARGS__}})

static int attach(int fd, const struct sock_fprog *filter) {
    return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, filter, sizeof *filter);
}

/* Its connections inherit its options. Transparency lets them answer from addresses that are not the guest's.
 */
int syn_open_listener(int family) {
    union address own = {.ip4 = {AF_INET, htons(LISTENER_PORT), {htonl(OWN_IP4)}, {0}}};
    if (family == AF_INET6) own.ip6 = (struct sockaddr_in6){AF_INET6, htons(LISTENER_PORT), 0, OWN_IP6, 0};
    const struct sock_fprog *filter = FILTER(LOAD_MARK, BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ADMITTED, 3, 0),
                                             LOAD(BPF_B, TCP_FLAGS_AT), DROP_IF(BPF_JSET, TH_SYN), KEEP);
    AUTO_CLOSE int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || set(fd, SOL_IP, IP_TRANSPARENT, 1) < 0 || set(fd, SOL_SOCKET, SO_REUSEADDR, 1) < 0 ||
        attach(fd, filter) < 0 || bind(fd, &own.any, sizeof own) < 0 || listen(fd, MAX_TUNNELS) < 0)
        return -1;
    return take_fd(&fd);
}

static struct sockaddr_ll loopback_for(int family) {
    return (struct sockaddr_ll){AF_PACKET, htons(family == AF_INET ? ETHERTYPE_IP : ETHERTYPE_IPV6),
                                LOOPBACK_INDEX, .sll_halen = ETHER_ADDR_LEN};
}

#define OPENS_A_CONNECTION \
    DROP_UNLESS(BPF_JSET, TH_SYN), DROP_IF(BPF_JSET, TH_ACK), LOAD_MARK, DROP_IF(BPF_JEQ, ADMITTED), KEEP

int syn_open_tap(int family) {
    const struct sock_fprog *filter =
        family == AF_INET
            ? FILTER(LOAD(BPF_W, offsetof(struct ip, ip_src)), DROP_UNLESS(BPF_JEQ, OWN_IP4),
                     LOAD(BPF_W, offsetof(struct ip, ip_dst)), DROP_IF(BPF_JEQ, OWN_IP4),
                     LOAD(BPF_B, offsetof(struct ip, ip_p)), DROP_UNLESS(BPF_JEQ, IPPROTO_TCP),
                     LOAD(BPF_B, sizeof(struct ip) + TCP_FLAGS_AT), OPENS_A_CONNECTION)
            : FILTER(LOAD(BPF_W, offsetof(struct ip6_hdr, ip6_src)), DROP_UNLESS(BPF_JEQ, OWN_IP6_HEAD),
                     LOAD(BPF_W, offsetof(struct ip6_hdr, ip6_dst)), DROP_IF(BPF_JEQ, OWN_IP6_HEAD),
                     LOAD(BPF_B, offsetof(struct ip6_hdr, ip6_nxt)), DROP_UNLESS(BPF_JEQ, IPPROTO_TCP),
                     LOAD(BPF_B, sizeof(struct ip6_hdr) + TCP_FLAGS_AT), OPENS_A_CONNECTION);
    struct sockaddr_ll loopback = loopback_for(family);
    /* Else a packet that is played back would be dropped, for coming in from one of the guest's addresses. */
    if (write_text_at(AT_FDCWD, "/proc/sys/net/ipv4/conf/lo/accept_local", "1") < 0) return -1;
    AUTO_CLOSE int fd = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || attach(fd, filter) < 0 || set(fd, SOL_SOCKET, SO_MARK, ADMITTED) < 0 ||
        set(fd, SOL_SOCKET, SO_RCVBUFFORCE, TAP_BYTES) < 0 ||
        bind(fd, (struct sockaddr *)&loopback, sizeof loopback) < 0)
        return -1;
    return take_fd(&fd);
}

bool syn_read(int tap, int family, struct syn *syn) {
    uint8_t packet[sizeof(struct ip6_hdr) + sizeof syn->with_options] = {0};
    if (recv(tap, packet, sizeof packet, 0) < 0) return false;
    /* In both families the header ends with the address that it goes to. */
    const uint8_t *tcp = packet + (family == AF_INET ? sizeof(struct ip) : sizeof(struct ip6_hdr));
    memcpy(syn->with_options, tcp, sizeof syn->with_options);
    syn->path =
        (struct path){.family = (uint16_t)family, .port = syn->tcp.th_dport, .own_port = syn->tcp.th_sport};
    size_t len = path_address(&syn->path).len;
    memcpy(syn->path.address, tcp - len, len);
    return true;
}

static uint32_t add_words(uint32_t sum, const void *bytes, size_t len) {
    for (const uint8_t *at = bytes; len >= 2; at += 2, len -= 2) {
        uint16_t word;
        memcpy(&word, at, sizeof word);
        sum += ntohs(word);
    }
    return sum;
}

static uint16_t checksum(uint32_t sum) {
    while (sum >> 16) sum = (sum & 0xffff) + (sum >> 16);
    return htons((uint16_t)~sum);
}

/* The loopback device leaves checksums unfinished, but a packet from a socket must have them. */
static void play(int tap, struct syn segment, bool is_reply) {
    struct bytes far = path_address(&segment.path);
    size_t tcp_len = 4 * (size_t)segment.tcp.th_off;
    struct ip ip4 = {.ip_v = 4,
                     .ip_hl = sizeof ip4 / 4,
                     .ip_len = htons((uint16_t)(sizeof ip4 + tcp_len)),
                     .ip_ttl = IPDEFTTL,
                     .ip_p = IPPROTO_TCP,
                     .ip_src = {htonl(OWN_IP4)},
                     .ip_dst = {htonl(OWN_IP4)}};
    struct ip6_hdr ip6 = {.ip6_flow = htonl(6U << 28),
                          .ip6_plen = htons((uint16_t)tcp_len),
                          .ip6_nxt = IPPROTO_TCP,
                          .ip6_hlim = IPDEFTTL,
                          .ip6_src = OWN_IP6,
                          .ip6_dst = OWN_IP6};
    struct iovec parts[] = {{&ip6, sizeof ip6}, {segment.with_options, tcp_len}};
    if (segment.path.family == AF_INET) parts[0] = (struct iovec){&ip4, sizeof ip4};
    uint8_t *addresses = (uint8_t *)parts[0].iov_base + parts[0].iov_len - 2 * far.len;
    memcpy(addresses + (is_reply ? 0 : far.len), far.data, far.len);

    ip4.ip_sum = checksum(add_words(0, &ip4, sizeof ip4));
    segment.tcp.th_sum = 0;
    uint32_t sum = add_words(IPPROTO_TCP + (uint32_t)tcp_len, addresses, 2 * far.len);
    segment.tcp.th_sum = checksum(add_words(sum, segment.with_options, tcp_len));
    struct sockaddr_ll loopback = loopback_for(segment.path.family);
    sendmsg(tap, &(struct msghdr){&loopback, sizeof loopback, parts, COUNT_OF(parts), NULL, 0, 0}, 0);
}

void syn_admit(int tap, const struct syn *syn) {
    play(tap, *syn, false);
}

void syn_refuse(int tap, const struct syn *syn) {
    struct syn reset = {syn->path, .tcp = {.th_sport = syn->path.port,
                                           .th_dport = syn->path.own_port,
                                           .th_ack = htonl(ntohl(syn->tcp.th_seq) + 1),
                                           .th_off = sizeof(struct tcphdr) / 4,
                                           .th_flags = TH_RST | TH_ACK}};
    play(tap, reset, true);
}

int syn_accept(int listener, struct path *path) {
    union address own = {0}, far = {0};
    int fd = accept4(listener, &own.any, &(socklen_t){sizeof own}, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) return -1;
    getsockname(fd, &far.any, &(socklen_t){sizeof far});
    set(fd, SOL_SOCKET, SO_DETACH_FILTER, 0);
    /* The port has one place in both families. */
    *path =
        (struct path){.family = far.any.sa_family, .port = far.ip4.sin_port, .own_port = own.ip4.sin_port};
    memcpy(path->address, path->family == AF_INET ? (void *)&far.ip4.sin_addr : &far.ip6.sin6_addr,
           path_address(path).len);
    return fd;
}
