/* Fuzzes what reads names: each input is taken as a DNS question, a rule, a proxy's URL and a proxy's answer.
 */
#include "guest/network/dns.h"
#include "host/egress/policy.h"
#include "host/egress/proxy.h"
#include "protocol/base/cleanup.h"
#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static struct error err;

static void as_question(struct bytes input) {
    struct question question = {0};
    size_t len = MIN(input.len, sizeof question.packet);
    memcpy(question.packet, input.data, len);
    int code = dns_read(&question, len);
    if (code < 0) return;
    assert(question.len <= len && (code != DNS_FOUND || strlen(question.name) <= HOST_NAME_MAX_LEN));
    assert(dns_answer(&question, (enum dns_code)code, code == DNS_FOUND).len <= sizeof question.packet);
}

/* Whatever a rule says, it opens a metadata address only by naming exactly that. */
static void as_rule(const char *text) {
    AUTO(policy_free) struct policy policy = {0};
    struct refusal refusal;
    struct ip metadata;
    ip_parse(&metadata, "169.254.169.254");
    if (rules_parse(&policy.rules, (const char *const[]){text, NULL}, NULL, &err) < 0) return;
    const struct rule *rule = policy.rules.allow.each;
    if (policy_judge(&policy, &(struct aim){NULL, rule->first_port, &metadata, false}, &refusal))
        assert(rule->range.bits == IP_BITS);
    if (rule->kind == RULE_NAME) assert(policy_judge(&policy, &(struct aim){.name = rule->name}, &refusal));
}

static void as_answer(struct bytes input, const char *url) {
    AUTO(handshake_free) struct handshake handshake = {.host = "ok.test", .port = 443};
    if (proxy_parse(&handshake.proxy, url, &err) < 0) return;
    int wanted = handshake_begin(&handshake, &err);
    for (size_t at = 0; wanted > 0 && at < input.len; at++) {
        buffer_append(&handshake.in, input.data + at, 1);
        wanted = handshake_advance(&handshake, &err);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
    struct bytes input = {data, len};
    AUTO_FREE char *text = strndup((const char *)data, len);
    as_question(input);
    as_rule(text);
    as_answer(input, text);
    as_answer(input, "http://a.test:1");
    as_answer(input, "socks5://me:secret@a.test:1");
    return 0;
}
