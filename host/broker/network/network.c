#include "host/broker/boundary.h"
#include "host/broker/network/summons.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define DEFAULT_CONNECTIONS 256

struct network *network_of(kiln_sandbox *sandbox) {
    struct network *network = sandbox->network;
    if (network || !(network = calloc(1, sizeof *network))) return network;
    network->sandbox = sandbox;
    struct list *lists[] = {&network->outbound,          &network->reports,    &network->waiting_summonses,
                            &network->dialled_summonses, &network->due_visits, &network->forwards,
                            &network->framings};
    for (size_t i = 0; i < COUNT_OF(lists); i++) list_init(lists[i]);
    return sandbox->network = network;
}

static void terms_free(struct terms_of_traffic *terms) {
    policy_free(&terms->policy);
    free(terms->resolver);
}

static int terms_read(struct terms_of_traffic *terms, const struct kiln_network_options *given,
                      struct error *err) {
    struct kiln_network_options *options = &terms->options;
    struct policy *policy = &terms->policy;
    if (options_copy(options, sizeof *options, given, err) < 0) return -1;
    options->max_connections = OR_DEFAULT(options->max_connections, DEFAULT_CONNECTIONS);
    const struct kiln_rules *ceiling = options->ceiling;
    if (check_range("a number of connections", options->max_connections, 1, MAX_OUTBOUND_TUNNELS, "", err) <
            0 ||
        check_range("a port", options->own_port, 0, UINT16_MAX, "", err) < 0 ||
        rules_parse(&policy->rules, options->rules.allow, options->rules.deny, err) < 0 ||
        (ceiling && rules_parse(&policy->ceiling, ceiling->allow, ceiling->deny, err) < 0) ||
        (options->proxy && proxy_parse(&terms->proxy, options->proxy, err) < 0) ||
        (options->resolver && resolver_check_server(options->resolver, err) < 0))
        return -1;
    policy->has_ceiling = ceiling;
    policy->own_port = (uint16_t)options->own_port;
    return options->resolver && !(terms->resolver = strdup(options->resolver)) ? error_no_memory(err) : 0;
}

int kiln_network_check(const struct kiln_network_options *options, kiln_error *err) {
    AUTO(terms_free) struct terms_of_traffic terms = {0};
    struct error fault;
    return terms_read(&terms, options, &fault) < 0 ? error_export(&fault, err) : 0;
}

int kiln_rules_check(const struct kiln_rules *rules, kiln_error *err) {
    struct kiln_network_options options = {sizeof options, .ceiling = rules};
    return kiln_network_check(&options, err);
}

static int check_sandbox(const kiln_sandbox *sandbox, const struct rules *rules, struct error *err) {
    if (sandbox->is_ending) return error_set(err, ESHUTDOWN, "the sandbox has ended");
    if (!sandbox->options.bridge || rules->allow.count + rules->deny.count == 0) return 0;
    error_format(err, ENOTSUP, "no network rule applies to a sandbox on a bridge");
    return error_remedy(err, "leave out the rules, or the bridge");
}

/* A VM that someone else started may have a network of its own, and is left alone until it is given rules. */
static void begin_capture(kiln_sandbox *sandbox) {
    if (sandbox->link.captures) return;
    sandbox->link.captures = true;
    if (sandbox->link.phase >= LINK_GREETING) link_cut(&sandbox->link); /* only a greeting can ask for it */
}

int kiln_network_set(kiln_sandbox *sandbox, const struct kiln_network_options *options, kiln_error *err) {
    AUTO(terms_free) struct terms_of_traffic terms = {0};
    struct error fault = NO_MEMORY;
    struct network *network = network_of(sandbox);
    if (!network || terms_read(&terms, options, &fault) < 0 ||
        check_sandbox(sandbox, &terms.policy.rules, &fault) < 0)
        return error_export(&fault, err);
    if (strcmp(OR_DEFAULT(terms.resolver, ""), OR_DEFAULT(network->terms.resolver, "")) != 0) {
        outbound_drop_pending(network);
        resolver_close(&network->resolver);
    }
    struct terms_of_traffic earlier = network->terms;
    network->terms = terms;
    terms = earlier;
    network->allowance.max_bytes = network->terms.options.max_bytes;
    network->owes_fault_report = network->terms.policy.rules.allow.count > 0;
    if (network->owes_fault_report) begin_capture(sandbox);
    outbound_review(network);
    sandbox_wake(sandbox);
    return 0;
}

int network_intercept(kiln_sandbox *sandbox, const struct interceptor *interceptor, struct error *err) {
    struct network *network = network_of(sandbox);
    if (!network) return error_no_memory(err);
    network->interceptor = interceptor;
    outbound_review_interception(network);
    return 0;
}

int network_on_greeting(kiln_sandbox *sandbox, const struct hello *hello, struct error *err) {
    sandbox->can_network = hello_offers(hello, CAN_NETWORK);
    free(TAKE(sandbox->capture_fault));
    if (hello->capture_fault[0] &&
        !(sandbox->capture_fault = strndup(hello->capture_fault, sizeof err->message)))
        return error_no_memory(err);
    if (sandbox->network) outbound_drop_pending(sandbox->network);
    return 0;
}

int network_receive(kiln_sandbox *sandbox, const struct message *message, struct error *err) {
    if (sandbox->is_ending) return 0;
    return network_of(sandbox) ? outbound_start(sandbox->network, message, err) : error_no_memory(err);
}

static void report_fault(struct network *network) {
    const kiln_sandbox *sandbox = network->sandbox;
    struct error err;
    if (!network->owes_fault_report || !sandbox->is_ready || sandbox->link.phase != LINK_UP) return;
    network->owes_fault_report = false;
    if (sandbox->can_network && !sandbox->capture_fault) return;
    error_format(&err, ENOTSUP, "the sandbox can have no network: %s",
                 OR_DEFAULT(sandbox->capture_fault, "its supervisor is too old"));
    error_format_remedy(&err, sandbox->can_network ? "use a kernel with the options that docs/baking.md lists"
                                                   : "bake the image again with this version of kiln");
    reports_add(network, &(struct kiln_connection){.passage = KILN_UNREACHABLE}, &err);
}

void network_serve(kiln_sandbox *sandbox) {
    struct network *network = sandbox->network;
    if (!network) return;
    if (sandbox->is_ending) {
        outbound_close_all(network);
        forwards_stop(network);
    }
    summons_serve_all(network);
    report_fault(network);
    ports_serve(network);
    reports_deliver(network);
}

void network_on_save(kiln_sandbox *sandbox) {
    if (sandbox->network) framings_free(sandbox->network);
}

void network_free(kiln_sandbox *sandbox) {
    AUTO_FREE struct network *network = TAKE(sandbox->network);
    free(sandbox->capture_fault);
    if (!network) return;
    forwards_free(network);
    framings_free(network);
    resolver_close(&network->resolver);
    terms_free(&network->terms);
}
