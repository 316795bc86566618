/* The catcher for Linux. It takes each outbound connection from its first packet, by way of the host's
 * verdict, to its tunnel. */
#include "guest/kernel.h"
#include "guest/loop.h"
#include "guest/network/capture.h"
#include "guest/network/resolver.h"
#include "guest/network/routes.h"
#include "guest/network/steering.h"
#include "guest/network/syn.h"
#include "guest/platform.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/boot.h"
#include <netinet/in.h>
#include <string.h>

#define PACKETS_A_TURN 32
#define PACKETS_IN_TAP 8192 /* more than it can hold */
#define HANDSHAKE_MS 250    /* on loopback it is over at once, unless the program has given up meanwhile */

struct gate {
    int family;
    struct task task;
    struct watch tap, listener;
};

struct attempt {
    struct list node;
    struct gate *gate;
    struct syn syn;
    uint64_t stream;
    struct tunnel_end host; /* from its admission on */
    struct task deadline;
};

static struct list attempts = {&attempts, &attempts};
static size_t count;

static struct attempt *find_path(const struct path *path) {
    LIST_EACH (struct attempt, attempt, &attempts, node)
        if (memcmp(&attempt->syn.path, path, sizeof *path) == 0) return attempt;
    return NULL;
}

static struct attempt *find_stream(uint64_t stream) {
    LIST_EACH (struct attempt, attempt, &attempts, node)
        if (attempt->stream == stream && attempt->host.fd < 0) return attempt;
    return NULL;
}

static void drop(struct attempt *attempt) {
    if (attempt->host.fd >= 0) tunnel_decline(attempt->host.fd, ECONNABORTED);
    task_cancel(&attempt->deadline);
    list_remove(&attempt->node);
    free(attempt);
    count--;
}

static void refuse(struct attempt *attempt) {
    syn_refuse(attempt->gate->tap.fd, &attempt->syn);
    drop(attempt);
}

static void accept_admitted(struct gate *gate);

/* In a busy guest the deadline can come first, though the handshake is over. */
static void on_deadline(struct task *task) {
    struct attempt *attempt = CONTAINER_OF(task, struct attempt, deadline);
    struct path path = attempt->syn.path;
    accept_admitted(attempt->gate);
    if ((attempt = find_path(&path)) && attempt->host.fd >= 0) drop(attempt);
}

static void ask(struct attempt *attempt) {
    const struct path *path = &attempt->syn.path;
    attempt->stream = capture_ask(path_address(path), ntohs(path->port));
    if (!attempt->stream) refuse(attempt);
}

/* A program sends the packet again for as long as it has no answer. */
static void take_syn(struct gate *gate, const struct syn *syn) {
    struct attempt *attempt = find_path(&syn->path);
    if (attempt) {
        attempt->syn = *syn;
    } else if (count < MAX_TUNNELS && (attempt = malloc(sizeof *attempt))) {
        *attempt = (struct attempt){.gate = gate, .syn = *syn, .host.fd = -1, .deadline.run = on_deadline};
        list_append(&attempts, &attempt->node);
        count++;
        ask(attempt);
    } else {
        syn_refuse(gate->tap.fd, syn);
    }
}

static void read_tap(struct gate *gate, size_t most) {
    struct syn syn;
    while (most-- && (gate->tap.ready = syn_read(gate->tap.fd, gate->family, &syn))) take_syn(gate, &syn);
}

static void accept_admitted(struct gate *gate) {
    struct path path;
    for (int fd; (fd = syn_accept(gate->listener.fd, &path)) >= 0;) {
        struct attempt *attempt = find_path(&path);
        if (!attempt || attempt->host.fd < 0) {
            close(fd);
            continue;
        }
        /* Copies of its packet may be unread, and would pass for new attempts once this one is gone. */
        read_tap(gate, PACKETS_IN_TAP);
        tunnel_open_outbound(attempt->host, fd);
        attempt->host.fd = -1;
        drop(attempt);
    }
}

static void run_gate(struct task *task) {
    struct gate *gate = CONTAINER_OF(task, struct gate, task);
    if (gate->listener.ready) accept_admitted(gate);
    gate->listener.ready = false;
    if (gate->tap.ready) read_tap(gate, PACKETS_A_TURN);
    if (gate->tap.ready) task_schedule(task);
}

static void on_refusal(uint64_t stream) {
    struct attempt *attempt = find_stream(stream);
    if (attempt) refuse(attempt);
}

static void on_tunnel(uint64_t stream, struct tunnel_end host) {
    struct attempt *attempt = find_stream(stream);
    if (!attempt) {
        tunnel_decline(host.fd, ECONNABORTED);
        return;
    }
    attempt->host = host;
    syn_admit(attempt->gate->tap.fd, &attempt->syn);
    task_schedule_at(&attempt->deadline, monotonic_ms() + HANDSHAKE_MS);
    accept_admitted(attempt->gate);
}

static void ask_again(void) {
    LIST_EACH (struct attempt, attempt, &attempts, node)
        if (attempt->host.fd < 0) ask(attempt);
}

static int open_gate(int family, struct error *err) {
    static struct gate gates[2];
    struct gate *gate = &gates[family == AF_INET6];
    *gate = (struct gate){family, .task.run = run_gate};
    if (watch_open(&gate->tap, syn_open_tap(family), EPOLLIN, &gate->task) < 0)
        return errno == EAFNOSUPPORT ? kernel_lacks("CONFIG_PACKET", err)
                                     : error_errno(err, "tap the loopback");
    if (watch_open(&gate->listener, syn_open_listener(family), EPOLLIN, &gate->task) < 0)
        return error_errno(err, "listen for outbound connections");
    return steering_add(family, IPPROTO_TCP, gate->listener.fd, err);
}

static int open_all(struct error *err) {
    struct error ignored; /* a kernel may well lack IPv6 */
    if (kernel_was_given(ON_A_BRIDGE)) return error_set(err, ENOTSUP, "it is on a bridge");
    if (steering_open(err) < 0 || open_gate(AF_INET, err) < 0 || routes_add(AF_INET, err) < 0) return -1;
    int resolver_fd = resolver_open(err);
    if (resolver_fd < 0 || steering_add(AF_INET, IPPROTO_UDP, resolver_fd, err) < 0) return -1;
    if (open_gate(AF_INET6, &ignored) == 0) routes_add(AF_INET6, &ignored);
    return 0;
}

const struct catcher steering_catcher = {open_all, on_refusal, on_tunnel, ask_again};
