/* Takes each of a guest's lookups and connections through its steps: judge, resolve, judge each address, dial
 * the server, dial the guest, ferry. Until the last of those, whatever ends it gives the guest a verdict. */
#include "host/broker/network/summons.h"
#include "host/egress/dialler.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>
#include <string.h>

#define ATTEMPTS_PER_S 1000
#define ATTEMPT_BURST 4000
#define MAX_LOOKUPS 1024
#define MAX_UNREAD_BYTES (2 * FRAME_MAX_BYTES) /* a guest that asks and never reads gets no more verdicts */

struct outbound {
    struct list node;
    struct network *network;
    uint64_t id, stream, started_ms;
    char host[HOST_NAME_MAX_LEN + 1];
    struct ip ip;
    struct aim aim; /* which points to those two */
    struct alarm *peer_alarm;

    struct query query;
    struct dialler *dialler;
    struct summons peer_summons, summons;
    int far_fd;
    struct ferry ferry;
    bool is_open, is_intercepted;
};

static uv_loop_t *loop_of(const struct outbound *outbound) {
    return outbound->network->sandbox->broker->loop;
}

static void send_verdict(struct network *network, uint64_t stream, int error) {
    struct link *link = &network->sandbox->link;
    struct message verdict = {MSG_VERDICT, stream, .verdict = {(uint64_t)error}};
    if (link->phase != LINK_UP || link->wire.out.len > MAX_UNREAD_BYTES) return;
    wire_send(&link->wire, &verdict, &(struct error){0});
    sandbox_wake(network->sandbox);
}

static void report(const struct outbound *outbound, struct kiln_connection connection,
                   const struct error *error) {
    char address[IP_TEXT_BYTES];
    connection.id = outbound->id;
    connection.host = outbound->host;
    connection.address = outbound->aim.ip ? ip_format(outbound->aim.ip, address) : NULL;
    connection.port = outbound->aim.port;
    connection.sent_bytes = outbound->ferry.guest.bytes;
    connection.received_bytes = outbound->ferry.far.bytes;
    connection.wall_ms = uv_now(loop_of(outbound)) - outbound->started_ms;
    reports_add(outbound->network, &connection, error);
}

static void add_bytes(const struct ferry *ferry, uint64_t *sent_bytes, uint64_t *received_bytes) {
    if (ferry->is_between_guests) return;
    *sent_bytes += ferry->guest.bytes;
    *received_bytes += ferry->far.bytes;
}

void outbound_count(struct network *network, uint64_t *sent_bytes, uint64_t *received_bytes) {
    *sent_bytes = network->sent_bytes;
    *received_bytes = network->received_bytes;
    LIST_EACH (struct outbound, outbound, &network->outbound, node)
        add_bytes(&outbound->ferry, sent_bytes, received_bytes);
}

static void outbound_free(struct outbound *outbound) {
    struct network *network = outbound->network;
    add_bytes(&outbound->ferry, &network->sent_bytes, &network->received_bytes);
    *(outbound->aim.port ? &network->connection_count : &network->lookup_count) -= 1;
    list_remove(&outbound->node);
    list_remove(&outbound->query.node);
    alarm_close(&outbound->peer_alarm);
    dialler_close(&outbound->dialler);
    summons_cancel(&outbound->peer_summons);
    summons_cancel(&outbound->summons);
    close_fd(&outbound->far_fd);
    ferry_close(&outbound->ferry);
    free(outbound);
}

/* ---- Its ends ---- */

static void end(struct outbound *outbound, struct kiln_connection connection, const struct error *error) {
    if (outbound->is_open)
        connection.passage = KILN_DISCONNECTED;
    else
        send_verdict(outbound->network, outbound->stream, error ? error->code : ECONNABORTED);
    report(outbound, connection, error);
    outbound_free(outbound);
}

static void refuse(struct outbound *outbound, const struct refusal *refusal) {
    end(outbound,
        (struct kiln_connection){KILN_REFUSED, .rule = refusal->rule,
                                 .needs_operator = refusal->needs_operator},
        &refusal->error);
}

static void fail(struct outbound *outbound, const struct error *cause) {
    struct error err = *cause;
    if (outbound->aim.port)
        error_format_context(
            &err, "connect to %s",
            endpoint_format((char[ENDPOINT_TEXT_BYTES]){0}, outbound->host, outbound->aim.port));
    end(outbound, (struct kiln_connection){.passage = KILN_UNREACHABLE}, &err);
}

/* Refuses it if there is no grant. */
static enum grant judge(struct outbound *outbound) {
    struct refusal refusal;
    enum grant grant = policy_judge(&outbound->network->terms.policy, &outbound->aim, &refusal);
    if (!grant) refuse(outbound, &refusal);
    return grant;
}

/* ---- Its steps, from the last to the first ---- */

/* What the screen stops is a refusal in its own right, for those who watch only for these. */
static void on_ferry_end(struct ferry *ferry, const struct error *error) {
    struct outbound *outbound = CONTAINER_OF(ferry, struct outbound, ferry);
    if (error) report(outbound, (struct kiln_connection){.passage = KILN_REFUSED}, error);
    end(outbound, (struct kiln_connection){0}, error);
}

static bool is_covered(const struct outbound *outbound) {
    const struct network *network = outbound->network;
    return network->interceptor && outbound->aim.name &&
           network->interceptor->covers(network->sandbox, outbound->aim.name, outbound->aim.port);
}

static int start_ferry(struct outbound *outbound, int fd, enum grant grant, struct error *err) {
    AUTO_CLOSE int guest_fd = fd;
    struct network *network = outbound->network;
    const struct aim *aim = &outbound->aim;
    outbound->ferry = (struct ferry){.allowance = &network->allowance,
                                     .on_end = on_ferry_end,
                                     .is_between_guests = is_peer_name(aim->name)};
    if (grant == GRANT_FOR_NAME && !is_peer_name(aim->name) &&
        !(outbound->ferry.screen = screen_new(aim->name)))
        return error_no_memory(err);
    outbound->is_intercepted = is_covered(outbound);
    if (outbound->is_intercepted)
        outbound->far_fd = network->interceptor->take(network->sandbox, aim->name, aim->port,
                                                      take_fd(&outbound->far_fd), err);
    if (outbound->far_fd < 0) return -1;
    return ferry_start(&outbound->ferry, loop_of(outbound), take_fd(&guest_fd), take_fd(&outbound->far_fd),
                       err);
}

/* The rules may have changed on the way here. */
static void on_guest_dialled(struct summons *summons, int fd, const struct error *error) {
    struct outbound *outbound = CONTAINER_OF(summons, struct outbound, summons);
    struct error err;
    AUTO_CLOSE int owned = fd;
    enum grant grant = judge(outbound);
    if (!grant) return;
    if (error || start_ferry(outbound, take_fd(&owned), grant, &err) < 0) {
        fail(outbound, OR_DEFAULT(error, &err));
        return;
    }
    outbound->is_open = true;
    report(outbound, (struct kiln_connection){.passage = KILN_CONNECTED}, NULL);
}

static void dial_guest(struct outbound *outbound, int far_fd, const struct error *error) {
    struct error err;
    outbound->far_fd = far_fd;
    outbound->summons = (struct summons){outbound->stream, .on_done = on_guest_dialled};
    if (error || summons_start(&outbound->summons, outbound->network, &err) < 0)
        fail(outbound, OR_DEFAULT(error, &err));
}

static void aim_at(struct outbound *outbound, const struct ip *ip) {
    outbound->ip = *ip;
    outbound->aim.ip = &outbound->ip;
    outbound->aim.is_own = ip_is_own(ip);
}

static void on_server_dialled(void *data, int fd, const struct ip *ip, const struct error *error) {
    struct outbound *outbound = data;
    if (ip && memcmp(ip, &outbound->ip, sizeof *ip) != 0) aim_at(outbound, ip);
    dialler_close(&outbound->dialler);
    dial_guest(outbound, fd, error);
}

static int open_resolver(struct network *network, struct error *err) {
    return network->resolver ? 0
                             : resolver_open(network->sandbox->broker->loop, network->terms.resolver,
                                             &network->resolver, err);
}

static bool is_near(const struct aim *aim) {
    struct ip plain = ip_unwrapped(aim->ip);
    return aim->is_own || ip_special_kind(&plain, &(unsigned){0});
}

/* What the operator has named on its own network is dialled directly, and with a proxy nothing else is. A
 * proxy picks its own address for a name, so all of them must pass. */
static void dial_server(struct outbound *outbound, const struct addresses *found) {
    struct network *network = outbound->network;
    const struct proxy *proxy = network->terms.proxy.kind ? &network->terms.proxy : NULL;
    struct dial_order order = {
        .port = outbound->aim.port, .host = outbound->host, .on_done = on_server_dialled, .data = outbound};
    struct refusal refusal;
    struct error err;
    struct addresses near = {0};
    bool is_any_refused = false;
    for (size_t i = 0; i < found->count; i++) {
        aim_at(outbound, &found->each[i]);
        if (!policy_judge(&network->terms.policy, &outbound->aim, &refusal)) {
            is_any_refused = true;
            continue;
        }
        order.addresses.each[order.addresses.count++] = found->each[i];
        if (is_near(&outbound->aim)) near.each[near.count++] = found->each[i];
    }
    if (proxy && near.count)
        order.addresses = near;
    else
        order.proxy = proxy;
    if (is_any_refused && (order.proxy || !order.addresses.count)) {
        refuse(outbound, &refusal);
        return;
    }
    if (order.addresses.count && memcmp(order.addresses.each, &outbound->ip, sizeof outbound->ip) != 0)
        aim_at(outbound, order.addresses.each);
    int status = order.proxy ? open_resolver(network, &err) : 0;
    order.resolver = network->resolver;
    if (status < 0 || dialler_open(loop_of(outbound), &order, &outbound->dialler, &err) < 0)
        fail(outbound, &err);
}

static void affirm(struct outbound *outbound) {
    send_verdict(outbound->network, outbound->stream, 0);
    outbound_free(outbound);
}

/* Behind a proxy, the host's own resolver often knows no outside name. */
static void on_resolved(struct query *query, const struct addresses *addresses, const struct error *error) {
    struct outbound *outbound = CONTAINER_OF(query, struct outbound, query);
    if (error && !outbound->network->terms.proxy.kind)
        fail(outbound, error);
    else if (outbound->aim.port)
        dial_server(outbound, addresses);
    else
        affirm(outbound);
}

static void on_peer_dialled(struct summons *summons, int fd, const struct error *error) {
    dial_guest(CONTAINER_OF(summons, struct outbound, peer_summons), fd, error);
}

static kiln_sandbox *find_peer(const struct outbound *outbound) {
    LIST_EACH (kiln_sandbox, other, &outbound->network->sandbox->broker->sandboxes, in_broker)
        if (strncmp(outbound->host, other->id, SANDBOX_ID_LEN) == 0 &&
            strcmp(outbound->host + SANDBOX_ID_LEN, PEER_DOMAIN) == 0 && other->told_ready &&
            !other->is_ending)
            return other;
    return NULL;
}

/* On a turn of its own, as the caller's callback may make any call, and so may end this very connection. */
static void reach_peer(void *data) {
    struct outbound *outbound = data;
    struct network *network = outbound->network;
    const struct kiln_network_options *options = &network->terms.options;
    kiln_sandbox *peer = find_peer(outbound);
    uint64_t id = outbound->id;
    bool may = peer && options->may_reach && options->may_reach(network->sandbox, peer, options->data);
    LIST_EACH (struct outbound, still, &network->outbound, node) {
        if (still->id != id) continue;
        struct error err = NO_MEMORY;
        still->peer_summons = (struct summons){.port = still->aim.port, .on_done = on_peer_dialled};
        if (!may)
            fail(still, &(struct error){ENOENT, "no such sandbox is running", ""});
        else if (!still->aim.port)
            affirm(still);
        else if (!network_of(peer) || summons_start(&still->peer_summons, peer->network, &err) < 0)
            fail(still, &err);
        return;
    }
}

static int check_limits(const struct outbound *outbound, struct error *err) {
    const struct network *network = outbound->network;
    const struct allowance *allowance = &network->allowance;
    if (!outbound->aim.port)
        return network->lookup_count > MAX_LOOKUPS
                   ? error_set(err, EAGAIN, "%d lookups are under way already", MAX_LOOKUPS)
                   : 0;
    if (network->connection_count > network->terms.options.max_connections)
        error_format(err, EAGAIN, "the sandbox has its limit of %" PRIu64 " open connections",
                     network->terms.options.max_connections);
    else if (allowance->max_bytes && allowance->used_bytes >= allowance->max_bytes)
        error_format(err, EDQUOT, "the sandbox has used up its %" PRIu64 " bytes of traffic",
                     allowance->max_bytes);
    else
        return 0;
    return error_remedy(err, "raise the limit");
}

static void begin(struct outbound *outbound) {
    struct network *network = outbound->network;
    const char *name = outbound->aim.name;
    struct error err = NO_MEMORY;
    if (name && !is_host_name(name)) {
        fail(outbound, &(struct error){ENOENT, "that is no host's name", ""});
        return;
    }
    if (!judge(outbound)) return;
    if (check_limits(outbound, &err) < 0) {
        end(outbound, (struct kiln_connection){.passage = KILN_REFUSED}, &err);
    } else if (!name) {
        dial_server(outbound, &(struct addresses){{outbound->ip}, 1});
    } else if (is_peer_name(name)) {
        if ((outbound->peer_alarm = alarm_open(loop_of(outbound), reach_peer, outbound)))
            alarm_set(outbound->peer_alarm, 0);
        else
            fail(outbound, &err);
    } else if (!outbound->aim.port && network->terms.proxy.kind) {
        affirm(outbound); /* whatever the resolver would say, which may take longer than a program waits */
    } else if (open_resolver(network, &err) < 0 ||
               resolver_ask(network->resolver, name, &outbound->query, &err) < 0) {
        fail(outbound, &err);
    }
}

int outbound_start(struct network *network, const struct message *message, struct error *err) {
    const struct destination *destination = &message->destination;
    uv_loop_t *loop = network->sandbox->broker->loop;
    struct ip ip;
    bool has_name = destination->name[0];
    if (message->stream == 0 || message->stream % 2 || strlen(destination->name) > HOST_NAME_MAX_LEN ||
        (!has_name && !ip_from_bytes(&ip, destination->address.data, destination->address.len)) ||
        destination->port > UINT16_MAX || (!has_name && message->type == MSG_LOOKUP))
        return error_set(err, EPROTO, "an impossible destination");

    /* What runs before then may go into a template, which must hold nothing of any caller's. */
    if (!network->sandbox->is_ready) {
        send_verdict(network, message->stream, EACCES);
        return 0;
    }
    bool is_sensible = message->type == MSG_LOOKUP || destination->port;
    struct outbound *outbound =
        is_sensible && pace_allows(&network->attempts, loop, ATTEMPTS_PER_S, ATTEMPT_BURST)
            ? malloc(sizeof *outbound)
            : NULL;
    if (!outbound) {
        network->unreported++;
        send_verdict(network, message->stream, EAGAIN);
        return 0;
    }
    *outbound = (struct outbound){.network = network,
                                  .id = ++network->last_id,
                                  .stream = message->stream,
                                  .started_ms = uv_now(loop),
                                  .aim.port = (uint16_t)destination->port,
                                  .query.on_answer = on_resolved,
                                  .far_fd = -1};
    *(outbound->aim.port ? &network->connection_count : &network->lookup_count) += 1;
    list_append(&network->outbound, &outbound->node);
    if (has_name) {
        outbound->aim.name = memcpy(outbound->host, destination->name, strlen(destination->name));
    } else {
        aim_at(outbound, &ip);
        ip_format(&ip, outbound->host);
    }
    begin(outbound);
    return 0;
}

/* ---- All of them ---- */

static void cut(struct outbound *outbound, const char *why) {
    struct error err;
    error_format(&err, ECONNABORTED, "%s", why);
    end(outbound, (struct kiln_connection){.passage = KILN_UNREACHABLE}, &err);
}

void outbound_review(struct network *network) {
    LIST_EACH (struct outbound, outbound, &network->outbound, node)
        if (judge(outbound) == GRANT_FOR_NAME && outbound->is_open && !outbound->ferry.screen &&
            !is_peer_name(outbound->aim.name))
            cut(outbound, "it is now allowed for its name alone, which was not checked when it began");
}

void outbound_review_interception(struct network *network) {
    LIST_EACH (struct outbound, outbound, &network->outbound, node)
        if (outbound->is_open && (outbound->is_intercepted || is_covered(outbound)))
            cut(outbound, "the sandbox's secrets have changed");
}

void outbound_drop_pending(struct network *network) {
    LIST_EACH (struct outbound, outbound, &network->outbound, node) {
        if (outbound->is_open) continue;
        send_verdict(network, outbound->stream, EAGAIN);
        outbound_free(outbound);
    }
}

/* A job's last bytes may have arrived together with its exit. */
void outbound_close_all(struct network *network) {
    outbound_drop_pending(network);
    LIST_EACH (struct outbound, outbound, &network->outbound, node) ferry_turn(&outbound->ferry);
    LIST_EACH (struct outbound, outbound, &network->outbound, node)
        end(outbound, (struct kiln_connection){0}, NULL);
}
