#include "host/http/server.h"

#include "host/http/connection.h"
#include "host/http/listener.h"
#include "host/http/tls.h"
#include "host/loop/handles.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define DEFAULT_MAX_CONNECTIONS 1024
#define DEFAULT_MAX_HEAD_BYTES (64 * KIB)
#define DEFAULT_IDLE_MS 60000
#define MAX_SURPLUS 64 /* connections that are being told 503; more wait in the kernel's backlog */
#define ACCEPTS_PER_TURN 64
#define REST_MS 20

struct http_server {
    struct listener listener;
    uv_poll_t poll;
    struct alarm *rest;
    struct connections connections;
    char url[sizeof "https://[]:" + sizeof(struct address)];
};

static int accept_one(struct http_server *server) {
    struct sockaddr_storage socket;
    int fd = accept4(server->listener.fd, (struct sockaddr *)&socket, &(socklen_t){sizeof socket},
                     SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) return -1;
    struct address peer = address_of_socket(&socket);
    connections_add(&server->connections, fd, &peer);
    return 0;
}

/* A connection that cannot be taken keeps the socket readable, and the loop would spin. */
static void rest(struct http_server *server) {
    uv_poll_stop(&server->poll);
    alarm_set(server->rest, REST_MS);
}

static void on_rested(void *data) {
    http_server_start(data);
}

static void on_callers(uv_poll_t *poll, int status, int events) {
    (void)events;
    struct http_server *server = poll->data;
    if (status < 0) return rest(server);
    for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
        if (server->connections.surplus_count >= MAX_SURPLUS) return rest(server);
        if (accept_one(server) == 0) continue;
        /* Without descriptors accept fails even if nobody waits, which only the first round rules out. */
        if (i > 0 || errno == EAGAIN || errno == ECONNABORTED) return;
        if (!connections_make_room(&server->connections)) return rest(server);
    }
}

void http_server_start(struct http_server *server) {
    uv_poll_start(&server->poll, UV_READABLE, on_callers);
}

static void release_server(struct http_server **server) {
    if (!*server) return;
    close_fd(&(*server)->listener.fd);
    alarm_close(&(*server)->rest);
    SSL_CTX_free((*server)->connections.tls);
    free(*server);
}

static int prepare_tls(struct http_server *server, const struct http_server_options *options,
                       struct error *err) {
    if (options->tls && SSL_CTX_up_ref(options->tls)) server->connections.tls = options->tls;
    if (!options->certificate && !options->key) return 0;
    if (options->certificate && options->key)
        return tls_make_server(options->certificate, options->key, &server->connections.tls, err);
    error_set(err, EINVAL, "TLS needs a %s too", options->key ? "certificate" : "key");
    return error_remedy(err, "give both a certificate and its key, or neither");
}

static void prepare_connections(struct connections *connections, uv_loop_t *loop,
                                const struct http_server_options *options) {
    connections->loop = loop;
    connections->options = (struct http_server_options){
        .max_connections = OR_DEFAULT(options->max_connections, DEFAULT_MAX_CONNECTIONS),
        .max_head_bytes = OR_DEFAULT(options->max_head_bytes, DEFAULT_MAX_HEAD_BYTES),
        .idle_ms = OR_DEFAULT(options->idle_ms, DEFAULT_IDLE_MS),
        .is_verbatim = options->is_verbatim,
        .on_request = options->on_request,
        .data = options->data,
    };
    list_init(&connections->all);
    list_init(&connections->spare);
}

static void compose_url(struct http_server *server) {
    const struct address *nearby = &server->listener.nearby;
    snprintf(server->url, sizeof server->url, strchr(nearby->host, ':') ? "%s://[%s]:%s" : "%s://%s:%s",
             server->connections.tls ? "https" : "http", nearby->host, nearby->port);
}

int http_server_open(uv_loop_t *loop, const struct http_server_options *options, struct http_server **server,
                     struct error *err) {
    AUTO(release_server) struct http_server *made = malloc(sizeof *made);
    if (!made) return error_no_memory(err);
    *made =
        (struct http_server){.listener.fd = -1, .poll.data = made, .rest = alarm_open(loop, on_rested, made)};
    if (!made->rest) return error_no_memory(err);
    if (prepare_tls(made, options, err) < 0 || listener_open(&made->listener, options->address, err) < 0)
        return -1;
    errno = -uv_poll_init(loop, &made->poll, made->listener.fd);
    if (errno) return error_errno(err, "cannot watch %s", options->address);

    prepare_connections(&made->connections, loop, options);
    compose_url(made);
    *server = TAKE(made);
    return 0;
}

const char *http_server_url(const struct http_server *server) {
    return server->url;
}

bool http_server_is_on_loopback(const struct http_server *server) {
    return server->listener.is_on_loopback;
}

static void on_closed(uv_handle_t *handle) {
    AUTO(release_server) struct http_server *server = handle->data;
    connections_close_all(&server->connections);
}

void http_server_close(struct http_server *server) {
    server->connections.is_closing = true;
    alarm_stop(server->rest);
    uv_close((uv_handle_t *)&server->poll, on_closed);
    close_fd(&server->listener.fd);
}
