#include "guest/network/routes.h"

#include "guest/kernel.h"
#include "guest/network/own.h"
#include "protocol/base/buffer.h"
#include "protocol/base/cleanup.h"
#include <netinet/in.h>
#include <string.h>

#include <linux/fib_rules.h>
#include <linux/rtnetlink.h>

enum {
    LOOPBACK_INDEX = 1,
    TABLE = 89,
    RULE_PRIORITY = 40000, /* after the main table, so that routes which jobs add come first */
};

struct request {
    struct nlmsghdr head;
    union {
        struct ifaddrmsg address;
        struct rtmsg route;
        struct fib_rule_hdr rule;
    };
    uint8_t room[64];
};

#define REQUEST(type, member, ...)                                                   \
    ((struct request){{NLMSG_LENGTH(sizeof((struct request *)0)->member), type,      \
                       NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL, 0, 0}, \
                      .member = {__VA_ARGS__}})

static void add(struct request *request, uint16_t type, const void *value, size_t len) {
    uint8_t *end = (uint8_t *)request + request->head.nlmsg_len;
    memcpy(end, &(struct rtattr){(uint16_t)RTA_LENGTH(len), type}, sizeof(struct rtattr));
    memcpy(end + sizeof(struct rtattr), value, len);
    request->head.nlmsg_len += RTA_SPACE(len);
}

/* What an earlier run of the supervisor has left counts as done. */
static int submit(int fd, const struct request *request) {
    struct {
        struct nlmsghdr head;
        int error;
    } answer;
    if (send(fd, request, request->head.nlmsg_len, 0) < 0 || recv(fd, &answer, sizeof answer, 0) < 0)
        return -1;
    errno = -answer.error;
    return errno && errno != EEXIST ? -1 : 0;
}

/* Of the host's scope, so that the guest's own name still resolves to loopback. */
static int add_address(int fd, uint8_t family, struct bytes own, size_t prefix_bits) {
    struct request request = REQUEST(RTM_NEWADDR, address, family, (uint8_t)prefix_bits, IFA_F_NODAD,
                                     RT_SCOPE_HOST, LOOPBACK_INDEX);
    add(&request, IFA_LOCAL, own.data, own.len);
    return submit(fd, &request);
}

static int add_route(int fd, uint8_t family, struct bytes own) {
    struct request request =
        REQUEST(RTM_NEWROUTE, route, family, .rtm_table = TABLE, .rtm_protocol = RTPROT_BOOT,
                .rtm_scope = RT_SCOPE_HOST, .rtm_type = RTN_LOCAL);
    add(&request, RTA_OIF, &(uint32_t){LOOPBACK_INDEX}, sizeof(uint32_t));
    add(&request, RTA_PREFSRC, own.data, own.len);
    return submit(fd, &request);
}

/* What no rule leads to the route, such as other UDP and ICMP, fails at once with ENETUNREACH. */
static int add_rule(int fd, uint8_t family, uint8_t protocol, uint16_t port) {
    struct request request = REQUEST(RTM_NEWRULE, rule, family, .table = TABLE, .action = FR_ACT_TO_TBL);
    struct fib_rule_port_range ports = {port, port};
    add(&request, FRA_PRIORITY, &(uint32_t){RULE_PRIORITY + protocol}, sizeof(uint32_t));
    add(&request, FRA_IP_PROTO, &protocol, sizeof protocol);
    if (port) add(&request, FRA_DPORT_RANGE, &ports, sizeof ports);
    return submit(fd, &request);
}

int routes_add(int family, struct error *err) {
    uint32_t ip4 = htonl(OWN_IP4);
    struct in6_addr ip6 = OWN_IP6;
    struct bytes own = family == AF_INET ? (struct bytes){(uint8_t *)&ip4, sizeof ip4}
                                         : (struct bytes){ip6.s6_addr, sizeof ip6};
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (fd < 0 || add_address(fd, (uint8_t)family, own, 8 * own.len) < 0)
        return error_errno(err, "take an address");
    if (add_rule(fd, (uint8_t)family, IPPROTO_TCP, 0) < 0 ||
        (family == AF_INET && add_rule(fd, AF_INET, IPPROTO_UDP, DNS_PORT) < 0))
        return kernel_lacks("CONFIG_IP_MULTIPLE_TABLES", err);
    return add_route(fd, (uint8_t)family, own) < 0 ? error_errno(err, "add a route") : 0;
}

int routes_make_all_local(struct error *err) {
    uint32_t ip4 = htonl(OWN_IP4);
    AUTO_CLOSE int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (fd < 0 || add_address(fd, AF_INET, (struct bytes){(uint8_t *)&ip4, sizeof ip4}, 0) < 0)
        return error_errno(err, "take an address");
    return 0;
}
