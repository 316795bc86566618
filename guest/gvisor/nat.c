/* The one table of iptables that the sandbox needs, set through the kernel's old interface, which gVisor has.
 */
#include "guest/gvisor/gvisor.h"
#include "guest/network/own.h"
#include "protocol/base/cleanup.h"
#include <net/if.h>
#include <netinet/in.h>

#include <linux/netfilter/nf_nat.h>
#include <linux/netfilter_ipv4/ip_tables.h>

/* NOLINTBEGIN(clang-diagnostic-gnu-variable-sized-type-not-at-end): what follows is the flexible part */
struct verdict_rule {
    struct ipt_entry entry;
    struct xt_standard_target target;
};

struct redirect_rule {
    struct ipt_entry entry;
    struct xt_entry_target target;
    struct nf_nat_ipv4_multi_range_compat to;
};

/* Each chain ends with its policy. */
struct table {
    struct ipt_replace head;
    struct rules {
        struct verdict_rule prerouting, input, loopback, own;
        struct redirect_rule redirect;
        struct verdict_rule output, postrouting;
        struct {
            struct ipt_entry entry;
            struct xt_error_target target;
        } end;
    } rules;
};
/* NOLINTEND(clang-diagnostic-gnu-variable-sized-type-not-at-end) */

#define AT(rule) offsetof(struct rules, rule)
#define TARGET_BYTES(rule) (sizeof(rule) - sizeof(struct ipt_entry))

static struct ipt_entry entry_of(size_t rule_bytes, struct ipt_ip matches) {
    return (struct ipt_entry){matches, .target_offset = sizeof(struct ipt_entry),
                              .next_offset = (uint16_t)rule_bytes};
}

static struct verdict_rule accept_to(uint32_t address, uint32_t mask) {
    struct ipt_ip matches = {.dst = {htonl(address)}, .dmsk = {htonl(mask)}};
    return (struct verdict_rule){entry_of(sizeof(struct verdict_rule), matches),
                                 {{.u.target_size = TARGET_BYTES(struct verdict_rule)}, -NF_ACCEPT - 1}};
}

static struct redirect_rule redirect_to(uint16_t port) {
    return (struct redirect_rule){
        entry_of(sizeof(struct redirect_rule), (struct ipt_ip){.proto = IPPROTO_TCP}),
        {.u.user = {TARGET_BYTES(struct redirect_rule), "REDIRECT", 0}},
        {1, {{NF_NAT_RANGE_PROTO_SPECIFIED, .min.all = htons(port), .max.all = htons(port)}}}};
}

int nat_redirect(uint16_t port, struct error *err) {
    struct verdict_rule policy = accept_to(0, 0);
    struct table table = {
        .head = {"nat",
                 .valid_hooks = 1 << NF_INET_PRE_ROUTING | 1 << NF_INET_LOCAL_IN | 1 << NF_INET_LOCAL_OUT |
                                1 << NF_INET_POST_ROUTING,
                 .num_entries = 8, .size = sizeof table.rules,
                 .hook_entry = {AT(prerouting), AT(input), 0, AT(loopback), AT(postrouting)},
                 .underflow = {AT(prerouting), AT(input), 0, AT(output), AT(postrouting)}},
        .rules = {policy,
                  policy,
                  accept_to(INADDR_LOOPBACK & IN_CLASSA_NET, IN_CLASSA_NET),
                  accept_to(OWN_IP4, UINT32_MAX),
                  redirect_to(port),
                  policy,
                  policy,
                  {entry_of(sizeof table.rules.end, (struct ipt_ip){.proto = 0}),
                   {{.u.user = {TARGET_BYTES(table.rules.end), XT_ERROR_TARGET, 0}}, XT_ERROR_TARGET}}},
    };
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_RAW);
    if (fd < 0 || setsockopt(fd, SOL_IP, IPT_SO_SET_REPLACE, &table, sizeof table) < 0)
        return error_errno(err, "redirect outbound connections");
    return 0;
}
