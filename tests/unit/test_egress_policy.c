/* What the rules allow, on the policy's function alone: nothing here is resolved or dialled. */
#include "host/egress/policy.h"

#include "host/egress/proxy.h"
#include "protocol/base/cleanup.h"
#include <kiln.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
#define PUBLIC "203.0.113.7"
#define OWN "own:" /* before an address that is the host's */

static struct policy policy;
static struct refusal refusal;

static void set_rules(const char *const *allow, const char *const *deny) {
    policy_free(&policy);
    policy = (struct policy){0};
    assert_int_equal(rules_parse(&policy.rules, allow, deny, &refusal.error), 0);
}

static void set_ceiling(const char *const *allow, const char *const *deny) {
    policy.has_ceiling = true;
    assert_int_equal(rules_parse(&policy.ceiling, allow, deny, &refusal.error), 0);
}

static enum grant judge(const char *name, const char *address, uint16_t port) {
    struct ip ip;
    bool is_own = address && strncmp(address, OWN, strlen(OWN)) == 0;
    if (address) assert_true(ip_parse(&ip, address + (is_own ? strlen(OWN) : 0)));
    return policy_judge(&policy, &(struct aim){name, port, address ? &ip : NULL, is_own}, &refusal);
}

#define assert_grant(grant, ...) assert_int_equal(judge(__VA_ARGS__), GRANT_##grant)

static void with_no_rule_nothing_is_allowed_and_the_refusal_names_one(void **state) {
    (void)state;
    set_rules(NULL, NULL);
    assert_grant(NONE, "example.com", NULL, 0);
    assert_string_equal(refusal.rule, "example.com");
    assert_grant(NONE, "files.pythonhosted.org", NULL, 0);
    assert_string_equal(refusal.rule, "pypi");
    assert_grant(NONE, NULL, "2001:db8::1", 443);
    assert_string_equal(refusal.rule, "[2001:db8::1]:443");
    assert_false(refusal.needs_operator);
}

static void a_name_opens_that_name_alone(void **state) {
    (void)state;
    set_rules(LIST("OK.example.com.", "*.wild.org:8000-8001", "PyPI"), NULL);
    assert_grant(FOR_NAME, "ok.example.com", PUBLIC, 22);
    assert_grant(NONE, NULL, PUBLIC, 22);
    assert_grant(FOR_NAME, "a.b.wild.org", NULL, 0);
    assert_grant(FOR_NAME, "a.wild.org", PUBLIC, 8001);
    assert_grant(NONE, "a.wild.org", NULL, 8002);
    assert_grant(FOR_NAME, "pypi.org", PUBLIC, 443);
    assert_grant(NONE, "pypi.org", PUBLIC, 80);
    for (const char *const *name =
             LIST("wild.org", "awild.org", "a.ok.example.com", "ok.example.com.evil.org", "pypi");
         *name; name++)
        assert_grant(NONE, *name, NULL, 0);
}

static void an_address_opens_no_name(void **state) {
    (void)state;
    set_rules(LIST("203.0.113.0/25:443", "[2001:db8::]/32:443", "2a00::/16", "[2b00::/16]:1", "::/1"), NULL);
    assert_grant(FULL, NULL, "203.0.113.127", 443);
    assert_grant(FULL, NULL, "::ffff:203.0.113.127", 443);
    assert_grant(NONE, NULL, "203.0.113.128", 443);
    assert_grant(NONE, NULL, PUBLIC, 80);
    assert_grant(FULL, NULL, "2001:db8:ffff::1", 443);
    assert_grant(NONE, "example.com", NULL, 0);
}

static const char *const guarded[] = {
    "127.0.0.1",
    "127.9.9.9",
    "0.0.0.0",
    "10.1.2.3",
    "172.31.255.255",
    "192.168.0.1",
    "100.64.0.1",
    "169.254.1.1",
    "169.254.169.254",
    "168.63.129.16",
    "100.100.100.200",
    "192.0.0.192",
    "198.18.0.1",
    "224.0.0.1",
    "255.255.255.255",
    "::1",
    "::",
    "fe80::1",
    "fd00:ec2::254",
    "fc00::1",
    "fec0::1",
    "ff02::1",
    "::ffff:10.0.0.1",
    "::127.0.0.1",
    "64:ff9b::169.254.169.254",
    "64:ff9b:1::1",
    "2002:7f00:1::",
    "2001::1",
    (OWN PUBLIC),
    (OWN "2001:db8::1"),
};

static void what_is_not_public_is_refused_by_address_and_by_name(void **state) {
    (void)state;
    set_rules(LIST("*", "0.0.0.0/0", "::/0", "0.0.0.0/1", "128.0.0.0/1", "8000::/1", "::/1", "ok.test"),
              NULL);
    for (size_t i = 0; i < COUNT_OF(guarded); i++)
        if (judge(NULL, guarded[i], 80) || judge("ok.test", guarded[i], 80))
            fail_msg("%s is open", guarded[i]);
    for (const char *const *near =
             LIST("172.32.0.0", "172.15.255.255", "100.128.0.0", "11.0.0.0", ("64:ff9b::" PUBLIC));
         *near; near++)
        assert_grant(FULL, NULL, *near, 80);
    assert_grant(NONE, "ok.test", "10.1.2.3", 80);
    assert_string_equal(refusal.error.message, "ok.test:80 leads to 10.1.2.3, which is private");
    assert_string_equal(refusal.rule, "10.1.2.3:80");
}

static void naming_an_address_opens_it_but_no_range_opens_metadata_or_the_host(void **state) {
    (void)state;
    set_rules(LIST("db.test", "10.0.0.0/8:5432", "169.254.0.0/16", "fc00::/7", "10.0.0.2"), NULL);
    assert_grant(FOR_NAME, "db.test", "10.1.2.3", 5432);
    assert_grant(NONE, "db.test", "10.1.2.3", 22);
    assert_grant(FULL, NULL, "169.254.1.1", 80);
    assert_grant(NONE, NULL, "169.254.169.254", 80);
    assert_grant(NONE, NULL, "fd00:ec2::254", 80);
    assert_grant(NONE, NULL, OWN "10.0.0.1", 5432);
    assert_grant(FULL, NULL, OWN "10.0.0.2", 5432);
}

static void kilns_own_port_must_be_named_itself(void **state) {
    (void)state;
    set_rules(LIST("127.0.0.0/8", "10.0.0.2:5000-6000", "[::1]:5456", "*"), NULL);
    policy.own_port = 5456;
    assert_grant(FULL, NULL, OWN "127.0.0.1", 5457);
    assert_grant(NONE, NULL, OWN "127.0.0.1", 5456);
    assert_grant(NONE, NULL, OWN "10.0.0.2", 5456);
    assert_grant(FULL, NULL, OWN "::1", 5456);
    assert_grant(FULL, NULL, PUBLIC, 5456);
}

static void denying_takes_from_everything_and_any_other_rule_wins(void **state) {
    (void)state;
    set_rules(LIST("*", "203.0.113.1", "ok.test"), LIST("203.0.113.0/24", "*:25"));
    assert_grant(NONE, NULL, PUBLIC, 80);
    assert_grant(NONE, NULL, "64:ff9b::" PUBLIC, 80);
    assert_grant(FULL, "other.test", NULL, 0);
    assert_grant(NONE, "other.test", PUBLIC, 80);
    assert_grant(NONE, "other.test", NULL, 25);
    assert_grant(FULL, "other.test", "203.0.113.1", 80);
    assert_grant(FOR_NAME, "ok.test", PUBLIC, 80);

    set_rules(LIST("*", "ok.test"), LIST("0.0.0.0/0"));
    assert_grant(NONE, "other.test", NULL, 0);
    assert_grant(NONE, NULL, "2001:db8::1", 80);
    assert_grant(FOR_NAME, "ok.test", NULL, 0);
}

static void a_sandbox_gets_no_more_than_the_ceiling_and_names_no_private_address(void **state) {
    (void)state;
    set_rules(LIST("*", "10.0.0.9"), NULL);
    set_ceiling(LIST("ok.test", "10.0.0.1"), NULL);
    assert_grant(FOR_NAME, "ok.test", PUBLIC, 80);
    assert_grant(FULL, NULL, "10.0.0.1", 80);
    assert_grant(NONE, "other.test", NULL, 0);
    assert_true(refusal.needs_operator);

    set_rules(LIST("ok.test", "10.0.0.9"), NULL);
    set_ceiling(LIST("*"), LIST(PUBLIC));
    assert_grant(NONE, NULL, "10.0.0.9", 80);
    assert_true(refusal.needs_operator);
    assert_grant(NONE, "ok.test", PUBLIC, 80);
    assert_grant(NONE, "other.test", NULL, 0);
    assert_false(refusal.needs_operator);
}

static void another_sandbox_needs_a_rule_of_its_own_and_no_ceiling(void **state) {
    (void)state;
    set_rules(LIST("*", "abc.sandbox:80"), NULL);
    set_ceiling(NULL, NULL);
    assert_grant(FOR_NAME, "abc.sandbox", NULL, 80);
    assert_grant(NONE, "def.sandbox", NULL, 80);
}

static void a_bad_rule_is_refused_with_its_cause(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "not a host"},           {"https://a.org", "a URL"},    {"a.org/path", "not a host"},
        {"a.org:0", "port"},          {"a.org:65536", "port"},       {"a.org:9-8", "port"},
        {"a.org:", "port"},           {"a.org:80x", "port"},         {"a..org", "not a host"},
        {"*a.org", "not a host"},     {"a.*.org", "not a host"},     {"b\303\274.org", "not a host"},
        {"1.2.3.4/33", "prefix"},     {"::/129", "prefix"},          {"1.2.3", "not a host"},
        {"0x7f000001", "not a host"}, {"127.0.0.01", "not a host"},  {"[a.org]", "not a host"},
        {"a b", "not a host"},        {"a.org:99999999999", "port"},
    };
    kiln_error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (kiln_rules_check(&(struct kiln_rules){.allow = LIST("ok.org", cases[i][0])}, &err) == 0 ||
            !strstr(err.message, cases[i][1]))
            fail_msg("\"%s\" was not refused for %s", cases[i][0], cases[i][1]);
    assert_int_equal(kiln_rules_check(&(struct kiln_rules){.deny = LIST("*.a.org")}, &err), -1);
    assert_non_null(strstr(err.message, "*.a.org cannot be denied"));

    const char *many[MAX_RULES + 2] = {0};
    for (size_t i = 0; i < MAX_RULES; i++) many[i] = "github";
    assert_int_equal(kiln_rules_check(&(struct kiln_rules){.allow = many}, &err), 0);
    many[MAX_RULES] = "a.org";
    assert_int_equal(kiln_rules_check(&(struct kiln_rules){.allow = many}, &err), -1);
}

static void a_proxys_url_is_read_and_never_repeated(void **state) {
    (void)state;
    struct proxy proxy;
    struct error err;
    assert_int_equal(proxy_parse(&proxy, "SOCKS5://me:p%40ss:@@[::1]:1080/", &err), 0);
    assert_string_equal(proxy.user, "me");
    assert_string_equal(proxy.password, "p@ss:@");
    assert_string_equal(proxy.host, "::1");
    for (const char *const *url = LIST("https://me:hush@a.org:1", "http://me:hush@a.org", "me:hush@a.org:1");
         *url; url++) {
        assert_int_equal(proxy_parse(&proxy, *url, &err), -1);
        assert_null(strstr(err.message, "hush"));
    }
}

static void the_kernel_tells_which_addresses_are_the_hosts(void **state) {
    (void)state;
    struct ip ip;
    assert_true(ip_parse(&ip, "127.3.2.1") && ip_is_own(&ip));
    assert_true(ip_parse(&ip, "64:ff9b::127.3.2.1") && ip_is_own(&ip));
    assert_true(ip_parse(&ip, PUBLIC) && !ip_is_own(&ip));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(with_no_rule_nothing_is_allowed_and_the_refusal_names_one),
        cmocka_unit_test(a_name_opens_that_name_alone),
        cmocka_unit_test(an_address_opens_no_name),
        cmocka_unit_test(what_is_not_public_is_refused_by_address_and_by_name),
        cmocka_unit_test(naming_an_address_opens_it_but_no_range_opens_metadata_or_the_host),
        cmocka_unit_test(kilns_own_port_must_be_named_itself),
        cmocka_unit_test(denying_takes_from_everything_and_any_other_rule_wins),
        cmocka_unit_test(a_sandbox_gets_no_more_than_the_ceiling_and_names_no_private_address),
        cmocka_unit_test(another_sandbox_needs_a_rule_of_its_own_and_no_ceiling),
        cmocka_unit_test(a_bad_rule_is_refused_with_its_cause),
        cmocka_unit_test(a_proxys_url_is_read_and_never_repeated),
        cmocka_unit_test(the_kernel_tells_which_addresses_are_the_hosts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
