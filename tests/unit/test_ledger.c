/* What a cluster asks of the service: other nodes' use counts, a refusal holds, and drains call back once. */
#include "host/service/budgets/ledger.h"
#include "host/service/drain.h"
#include "host/service/webhook.h"
#include "host/store/values.h"
#include "tests/support/rig.h"
#include <netinet/in.h>

static char own_home[32];
static uv_loop_t own_loop;
static struct terms terms;
static struct service service;
static int deaf_fd;

static void ignore(void *data) {
    (void)data;
}

static void ignore_note(void *data, const char *line) {
    (void)data, (void)line;
}

static void count_call(void *count) {
    ++*(int *)count;
}

/* Its webhook is a socket that does not listen. */
static int before_test(void **state) {
    (void)state;
    static const struct service_events events = {ignore, ignore_note, ignore};
    static char url[64];
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct kiln_broker_options options = {sizeof options, .home = own_home};
    struct error err;
    deaf_fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (deaf_fd < 0 || bind(deaf_fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        getsockname(deaf_fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) < 0)
        return -1;
    snprintf(url, sizeof url, "http://127.0.0.1:%d/", ntohs(address.sin_port));
    terms = (struct terms){.prices.egress_gib = PRICE_UNITS, .watching.webhook = url};
    service = (struct service){&own_loop, NULL, &terms, .events = &events};
    if (!mkdtemp(strcpy(own_home, "/tmp/kiln-ledger-XXXXXX")) || uv_loop_init(&own_loop) < 0 ||
        kiln_broker_open(&own_loop, &options, &service.broker, NULL) < 0)
        return -1;
    return service_open(&service, 100, -1, &err);
}

static int after_test(void **state) {
    (void)state;
    service_close(&service);
    uv_run(&own_loop, UV_RUN_DEFAULT);
    kiln_broker_close(service.broker);
    uv_run(&own_loop, UV_RUN_DEFAULT);
    close(deaf_fd);
    on_host(formatted("rm -r %s", own_home));
    return uv_loop_close(&own_loop);
}

static int verdict_on_more(uint64_t more) {
    struct error err;
    return ledger_check(&service, "ci", more, &err) < 0 ? err.code : 0;
}

static void other_nodes_count_toward_limits_and_are_not_passed_on(void **state) {
    (void)state;
    struct error err;
    json_auto_t *limits = json_pack("{si sf}", "sandboxes", 3, "cost", 2.5);
    json_decref(budgets_amend(own_home, "ci", limits, &err));
    ledger_charge(&service, "ci", EGRESS_BYTES, GIB, time_now_ms(), time_now_ms());
    ledger_count(&service, "ci", 1);
    json_auto_t *own = ledger_export(&service), *others = json_pack("[o]", json_deep_copy(own));

    ledger_import_others(&service, others);
    assert_int_equal(verdict_on_more(1), 0);
    assert_int_equal(verdict_on_more(2), EAGAIN);
    json_array_append_new(others, json_deep_copy(own));
    ledger_import_others(&service, others);
    assert_int_equal(verdict_on_more(0), EOVER_BUDGET);
    json_auto_t *again = ledger_export(&service);
    assert_true(json_equal(own, again));

    json_object_set_new(json_array_get(others, 1), "day", json_string("2001-01-01"));
    json_array_append_new(others, json_pack("[s]", "no document"));
    ledger_import_others(&service, others);
    assert_int_equal(verdict_on_more(0), 0);
    assert_int_equal(verdict_on_more(1), EAGAIN);
    ledger_import_others(&service, NULL);
    assert_int_equal(verdict_on_more(2), 0);
}

static void refusal_stops_new_sandboxes_and_a_drain_resumes_too(void **state) {
    (void)state;
    struct error err;
    int calls = 0;
    service.refusal = &(struct error){ENOT_SERVING, "etcd is away", ""};
    assert_int_equal(service_check_open(&service, false, &err), 0);
    assert_int_equal(service_check_open(&service, true, &err), -1);
    assert_string_equal(err.message, "etcd is away");
    service.refusal = NULL;

    service_drain(&service, true, 0, count_call, &calls);
    assert_int_equal(calls, 0);
    while (!calls) uv_run(&own_loop, UV_RUN_ONCE);
    assert_int_equal(service_check_open(&service, false, &err), -1);
    service_drain(&service, false, 0, count_call, &calls);
    service_undrain(&service);
    uv_run(&own_loop, UV_RUN_NOWAIT);
    assert_int_equal(calls, 2);
    assert_int_equal(service_check_open(&service, true, &err), 0);
}

static void webhooks_queue_is_bounded_in_events_and_in_bytes(void **state) {
    (void)state;
    static char bulk[64 * KIB];
    for (int i = 0; i < 1200; i++) webhook_send(&service, "sandbox.created", json_object());
    assert_int_equal(webhook_backlog(&service), 1000);
    assert_int_equal(service.counters.deliveries[DROPPED], 200);
    memset(bulk, 'x', sizeof bulk - 1);
    for (int i = 0; i < 200; i++) webhook_send(&service, "sandbox.created", json_pack("{ss}", "bulk", bulk));
    assert_in_range(webhook_backlog(&service), 120, 128);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(other_nodes_count_toward_limits_and_are_not_passed_on, before_test,
                                        after_test),
        cmocka_unit_test_setup_teardown(refusal_stops_new_sandboxes_and_a_drain_resumes_too, before_test,
                                        after_test),
        cmocka_unit_test_setup_teardown(webhooks_queue_is_bounded_in_events_and_in_bytes, before_test,
                                        after_test),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
