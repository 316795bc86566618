#include "host/egress/resolver.h"

#include "host/egress/endpoint.h"
#include "host/loop/handles.h"
#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <string.h>

#define CARES_NO_DEPRECATED /* the calls that replace these are not in Debian 12 */
#include <ares.h>

#define MAX_NAMES 2048 /* being asked, or kept */
#define KEEP_MS 5000
#define FIRST_TRY_MS 1500
#define TRIES 3
#define TICK_MS 100
#define DNS_PORT 53

struct inquiry {
    struct list in_resolver, due;
    struct resolver *resolver;
    struct list queries;
    uint64_t expires_ms; /* 0 until it has its answer */
    int status;
    struct addresses addresses;
    char name[];
};

struct line {
    struct list node;
    struct resolver *resolver;
    int fd;              /* c-ares closes this one... */
    struct watch *watch; /* ...and the watch a copy */
};

struct resolver {
    uv_loop_t *loop;
    ares_channel channel;
    struct alarm *alarm;
    struct list inquiries, due, lines;
    size_t count, unanswered;
};

static void on_line_ready(void *data) {
    const struct line *line = data;
    ares_process_fd(line->resolver->channel, line->fd, line->fd);
}

static struct line *line_for(struct resolver *resolver, int fd) {
    LIST_EACH (struct line, line, &resolver->lines, node)
        if (line->fd == fd) return line;
    struct line *line = malloc(sizeof *line);
    if (!line) return NULL;
    *line = (struct line){.resolver = resolver, .fd = fd};
    line->watch = watch_open(resolver->loop, fcntl(fd, F_DUPFD_CLOEXEC, 0), on_line_ready, line);
    list_append(&resolver->lines, &line->node);
    return line;
}

/* The questions on a line that cannot be watched time out. */
static void on_socket_state(void *data, ares_socket_t fd, int reads, int writes) {
    struct line *line = line_for(data, fd);
    if (line && line->watch) watch_for_writing(line->watch, writes);
    if (!line || reads || writes) return;
    watch_close(&line->watch);
    list_remove(&line->node);
    free(line);
}

static void make_due(struct inquiry *inquiry) {
    list_append(&inquiry->resolver->due, &inquiry->due);
    alarm_set(inquiry->resolver->alarm, 0);
}

static void collect(struct addresses *addresses, const struct ares_addrinfo *found, int family, size_t most) {
    for (const struct ares_addrinfo_node *node = found->nodes; node && addresses->count < most;
         node = node->ai_next) {
        const union socket_address *address = (const void *)node->ai_addr;
        struct ip *ip = &addresses->each[addresses->count];
        if (node->ai_family != family) continue;
        addresses->count += family == AF_INET
                                ? ip_from_bytes(ip, &address->ip4.sin_addr, sizeof(struct in_addr))
                                : ip_from_bytes(ip, &address->ip6.sin6_addr, sizeof *ip);
    }
}

static void on_found(void *data, int status, int timeouts, struct ares_addrinfo *found) {
    (void)timeouts;
    struct inquiry *inquiry = data;
    if (found) {
        collect(&inquiry->addresses, found, AF_INET, MAX_ADDRESSES - 2);
        collect(&inquiry->addresses, found, AF_INET6, MAX_ADDRESSES);
        ares_freeaddrinfo(found);
    }
    inquiry->status = status == ARES_SUCCESS && !inquiry->addresses.count ? ARES_ENODATA : status;
    inquiry->expires_ms = uv_now(inquiry->resolver->loop) + KEEP_MS;
    inquiry->resolver->unanswered--;
    make_due(inquiry);
}

static void answer(struct inquiry *inquiry) {
    struct error err;
    if (inquiry->status == ARES_ENOTFOUND || inquiry->status == ARES_ENODATA)
        error_format(&err, ENOENT, "there is no host named %s", inquiry->name);
    else
        error_format(&err, EHOSTUNREACH, "resolve %s: %s", inquiry->name, ares_strerror(inquiry->status));
    for (struct list *node; (node = list_pop(&inquiry->queries));) {
        struct query *query = CONTAINER_OF(node, struct query, node);
        query->on_answer(query, &inquiry->addresses, inquiry->addresses.count ? NULL : &err);
    }
    list_remove(&inquiry->due);
}

static void on_alarm(void *data) {
    struct resolver *resolver = data;
    ares_process_fd(resolver->channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    while (!list_is_empty(&resolver->due)) answer(CONTAINER_OF(resolver->due.next, struct inquiry, due));
    if (resolver->unanswered) alarm_set(resolver->alarm, TICK_MS);
}

static void forget(struct inquiry *inquiry) {
    inquiry->resolver->count--;
    list_remove(&inquiry->in_resolver);
    free(inquiry);
}

static struct inquiry *find(struct resolver *resolver, const char *name) {
    LIST_EACH (struct inquiry, inquiry, &resolver->inquiries, in_resolver) {
        bool is_at_rest = inquiry->expires_ms && !list_is_linked(&inquiry->due);
        if (is_at_rest && (inquiry->expires_ms < uv_now(resolver->loop) || resolver->count == MAX_NAMES))
            forget(inquiry);
        else if (strcmp(inquiry->name, name) == 0)
            return inquiry;
    }
    return NULL;
}

int resolver_ask(struct resolver *resolver, const char *name, struct query *query, struct error *err) {
    struct inquiry *inquiry = find(resolver, name);
    if (inquiry) {
        list_append(&inquiry->queries, &query->node);
        if (inquiry->expires_ms) make_due(inquiry);
        return 0;
    }
    if (resolver->count == MAX_NAMES)
        return error_set(err, EAGAIN, "%d names are being resolved already", MAX_NAMES);
    size_t size = strlen(name) + 1;
    if (!(inquiry = calloc(1, sizeof *inquiry + size))) return error_no_memory(err);
    memcpy(inquiry->name, name, size);
    inquiry->resolver = resolver;
    list_init(&inquiry->queries);
    list_append(&inquiry->queries, &query->node);
    list_append(&resolver->inquiries, &inquiry->in_resolver);
    resolver->count++;
    if (resolver->unanswered++ == 0 && list_is_empty(&resolver->due)) alarm_set(resolver->alarm, TICK_MS);
    struct ares_addrinfo_hints hints = {ARES_AI_NOSORT, AF_UNSPEC, SOCK_STREAM, 0};
    ares_getaddrinfo(resolver->channel, name, NULL, &hints, on_found, inquiry);
    return 0;
}

static int spell_server(char text[static ENDPOINT_TEXT_BYTES], const char *server, struct error *err) {
    struct ip ip;
    int port = DNS_PORT;
    if (endpoint_parse_ip(server, &ip, &port) && port) {
        endpoint_format(text, ip_format(&ip, (char[IP_TEXT_BYTES]){0}), (uint16_t)port);
        return 0;
    }
    error_format(err, EINVAL, "the resolver \"%.300s\" is not an address", server);
    return error_remedy(err, "write one such as 192.0.2.53, 127.0.0.1:5353 or [::1]:53");
}

int resolver_check_server(const char *server, struct error *err) {
    return spell_server((char[ENDPOINT_TEXT_BYTES]){0}, server, err);
}

static int open_channel(struct resolver *resolver, const char *server, struct error *err) {
    char spelt[ENDPOINT_TEXT_BYTES];
    struct ares_options options = {.flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
                                   .timeout = FIRST_TRY_MS,
                                   .tries = TRIES,
                                   .sock_state_cb = on_socket_state,
                                   .sock_state_cb_data = resolver};
    if (server && spell_server(spelt, server, err) < 0) return -1;
    int status = ares_init_options(&resolver->channel, &options,
                                   ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_DOMAINS |
                                       ARES_OPT_SOCK_STATE_CB);
    if (status == ARES_SUCCESS && server) status = ares_set_servers_ports_csv(resolver->channel, spelt);
    return status == ARES_SUCCESS ? 0 : error_set(err, EIO, "start the resolver: %s", ares_strerror(status));
}

int resolver_open(uv_loop_t *loop, const char *server, struct resolver **out, struct error *err) {
    AUTO(resolver_close) struct resolver *resolver = calloc(1, sizeof *resolver);
    if (!resolver) return error_no_memory(err);
    resolver->loop = loop;
    list_init(&resolver->inquiries);
    list_init(&resolver->due);
    list_init(&resolver->lines);
    if (!(resolver->alarm = alarm_open(loop, on_alarm, resolver))) return error_no_memory(err);
    if (open_channel(resolver, server, err) < 0) return -1;
    *out = TAKE(resolver);
    return 0;
}

void resolver_close(struct resolver **owned) {
    AUTO_FREE struct resolver *resolver = TAKE(*owned);
    if (!resolver) return;
    if (resolver->channel) ares_destroy(resolver->channel);
    LIST_EACH (struct inquiry, inquiry, &resolver->inquiries, in_resolver) free(inquiry);
    alarm_close(&resolver->alarm);
}
