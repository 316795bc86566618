/* `kiln port`: carries TCP connections from a port on this machine's loopback to one in a sandbox.
 *
 * Each connection is a request of its own to the server, so a pause or a restart ends only the open ones. */
#include "host/api/ports/protocol.h"
#include "host/cli/await.h"
#include "host/cli/interrupt.h"
#include "host/cli/remote/ask.h"
#include "host/cli/remote/commands.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/cli/whereabouts.h"
#include "host/disk/members.h"
#include "host/http/listener.h"
#include "host/http/splice.h"
#include "host/loop/handles.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/list.h"

#define LOOPBACK "127.0.0.1"
#define MAX_TUNNELS 256 /* as many as a sandbox takes */
#define MAX_REFUSAL_BYTES (4 * KIB)

struct ports {
    uint32_t guest, host;
    bool is_host_given;
};

struct forwarder {
    struct whereabouts server;
    char url[sizeof((struct whereabouts){0}.url) + 128];
    struct watch *door;
    struct list tunnels;
    size_t tunnel_count;
    bool is_quiet;
    struct error last_said;
    struct error end; /* has a code once no connection will ever work again */
};

struct tunnel {
    struct forwarder *forwarder;
    struct list in_forwarder;
    int fd; /* the caller's, until the server has agreed */
    struct fetch *fetch;
    int status;
    struct buffer refusal;
    struct stream *near, *far;
};

/* ---- One connection ---- */

static void close_tunnel(struct tunnel *tunnel) {
    tunnel->forwarder->tunnel_count--;
    list_remove(&tunnel->in_forwarder);
    if (tunnel->fetch) fetch_cancel(tunnel->fetch);
    close_fd(&tunnel->fd);
    stream_close(&tunnel->near);
    stream_close(&tunnel->far);
    buffer_free(&tunnel->refusal);
    free(tunnel);
}

/* A browser that keeps trying would fill the screen with one line. */
static void complain(struct forwarder *forwarder, const struct error *failure) {
    if (!forwarder->is_quiet && strcmp(failure->message, forwarder->last_said.message) != 0)
        say_error(failure);
    forwarder->last_said = *failure;
}

/* With a reset, so that the caller sees a failure and not an empty answer. */
static void turn_away(int fd) {
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    close(fd);
}

static void fail_tunnel(struct tunnel *tunnel, const struct error *failure) {
    if (tunnel->status == 401 || tunnel->status == 404)
        tunnel->forwarder->end = *failure;
    else
        complain(tunnel->forwarder, failure);
    if (tunnel->fd >= 0) turn_away(take_fd(&tunnel->fd));
    close_tunnel(tunnel);
}

static void on_turn(void *data) {
    struct tunnel *tunnel = data;
    if (!splice_turn(tunnel->near, tunnel->far)) close_tunnel(tunnel);
}

static void on_switch(void *data, const struct http_header *headers, struct stream *stream) {
    (void)headers;
    struct tunnel *tunnel = data;
    tunnel->fetch = NULL;
    tunnel->far = stream;
    stream_hand_over(stream, on_turn, tunnel);
    tunnel->near = stream_open(uv_default_loop(), NULL, on_turn, tunnel);
    if (!tunnel->near || stream_start(tunnel->near, take_fd(&tunnel->fd)) < 0)
        return fail_tunnel(tunnel, &NO_MEMORY);
    tunnel->forwarder->last_said = (struct error){0};
}

static void on_head(void *data, int status, const struct http_header *headers) {
    (void)headers;
    ((struct tunnel *)data)->status = status;
}

static size_t on_refusal(void *data, struct bytes bytes) {
    struct buffer *refusal = &((struct tunnel *)data)->refusal;
    buffer_append(refusal, bytes.data, MIN(bytes.len, MAX_REFUSAL_BYTES - refusal->len));
    return bytes.len;
}

static void on_refused(void *data, const struct error *failure) {
    struct tunnel *tunnel = data;
    tunnel->fetch = NULL;
    if (failure) return fail_tunnel(tunnel, failure);
    json_auto_t *refusal = json_loadb((const char *)tunnel->refusal.memory, tunnel->refusal.len, 0, NULL);
    struct error why;
    error_format(&why, EINVAL, "%s", text_at(refusal, "message"));
    if (!why.message[0]) {
        error_format(&why, EPROTO, "%s gave a reply (status %d) that is not kiln's",
                     tunnel->forwarder->server.url, tunnel->status);
        error_format_remedy(&why, "a proxy in front of the server must pass 'Upgrade: " PORT_PROTOCOL "' on");
    }
    fail_tunnel(tunnel, &why);
}

static void open_tunnel(struct forwarder *forwarder, int fd) {
    struct tunnel *tunnel = forwarder->tunnel_count < MAX_TUNNELS ? malloc(sizeof *tunnel) : NULL;
    struct error err;
    if (!tunnel) {
        error_format(&err, EAGAIN, "a connection was refused, as %zu are open", forwarder->tunnel_count);
        complain(forwarder, &err);
        return turn_away(fd);
    }
    *tunnel = (struct tunnel){forwarder, .fd = fd};
    list_append(&forwarder->tunnels, &tunnel->in_forwarder);
    forwarder->tunnel_count++;
    const struct whereabouts *server = &forwarder->server;
    const struct fetch_options options = {
        .url = forwarder->url,
        .authority = server->certificate[0] ? server->certificate : NULL,
        .headers =
            HTTP_HEADERS({"X-API-Key", server->key}, {"Connection", "Upgrade"}, {"Upgrade", PORT_PROTOCOL}),
        .on_head = on_head,
        .on_body = on_refusal,
        .on_done = on_refused,
        .on_switch = on_switch,
        .data = tunnel,
    };
    if (fetch_start(uv_default_loop(), &options, &tunnel->fetch, &err) < 0) fail_tunnel(tunnel, &err);
}

/* ---- Listening ---- */

static void on_caller(void *data) {
    struct forwarder *forwarder = data;
    int fd = accept4(forwarder->door->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0)
        open_tunnel(forwarder, fd);
    else if (errno != EAGAIN && errno != ECONNABORTED && errno != EINTR)
        error_format_errno(&forwarder->end, "accept a connection");
}

static int listen_near(struct listener *listener, struct ports ports, struct error *err) {
    if (listener_open(listener, phrase_of(LOOPBACK ":%u", ports.host).text, err) == 0) return 0;
    return ports.is_host_given ? -1 : listener_open(listener, LOOPBACK ":0", err);
}

static void announce(const struct settings *settings, const char *id, struct ports ports,
                     const struct address *near) {
    struct phrase address = phrase_of("%s:%s", near->host, near->port);
    json_auto_t *description =
        json_pack("{ss sI ss sI}", "sandbox", id, "guest_port", (json_int_t)ports.guest, "address",
                  address.text, "host_port", (json_int_t)strtoul(near->port, NULL, 10));
    if (!settings->json && !settings->quiet)
        say("forwarding to port %u of %s, until Ctrl-C", ports.guest, id);
    if (settings->json)
        show_json(description);
    else
        show_line(address.text);
}

static bool is_over(const void *data) {
    const struct forwarder *forwarder = data;
    return forwarder->end.code || interrupt_received();
}

static int forward(const struct settings *settings, const char *id, struct ports ports, struct error *err) {
    json_auto_t *sandbox = NULL;
    struct forwarder forwarder = {.is_quiet = settings->quiet};
    struct listener listener;
    if (ask_for_sandbox(id, &sandbox, err) < 0 || whereabouts_find(&forwarder.server, 0, err) < 0) return -1;
    if (says(sandbox, "state", "ended"))
        return error_set(err, ENOENT, "the sandbox %s has ended: %s", id,
                         text_at(json_object_get(sandbox, "end"), "message"));
    if (listen_near(&listener, ports, err) < 0) return -1;
    forwarder.door = watch_open(uv_default_loop(), listener.fd, on_caller, &forwarder);
    if (!forwarder.door) return error_errno(err, "watch the port");
    snprintf(forwarder.url, sizeof forwarder.url, "%s" SANDBOXES "/%.64s/ports/%u", forwarder.server.url,
             text_at(sandbox, "id"), ports.guest);
    list_init(&forwarder.tunnels);

    interrupt_catch(NULL, NULL, 0);
    announce(settings, id, ports, &listener.nearby);
    await(is_over, &forwarder, NO_DEADLINE);
    watch_close(&forwarder.door);
    LIST_EACH (struct tunnel, tunnel, &forwarder.tunnels, in_forwarder) close_tunnel(tunnel);
    *err = forwarder.end;
    return err->code ? -1 : 0;
}

/* ---- The command ---- */

static int show_url(const struct settings *settings, const char *id, struct ports ports, struct error *err) {
    if (ports.is_host_given)
        return error_set(err, EINVAL, "--url takes no HOST port, as it forwards nothing");
    struct phrase port = phrase_of("%u", ports.guest);
    json_auto_t *link = NULL;
    if (ask(&(struct request){"POST", SANDBOX "/ports/{}/link", .values = {id, port.text}}, &link, err) < 0)
        return -1;
    const char *expires = text_at(link, "expires");
    if (settings->json)
        show_json(link);
    else
        show_line(text_at(link, "url"));
    if (expires[0] && !settings->json && !settings->quiet)
        say("the port is private; this link lets in whoever opens it within %s",
            phrase_of_time_until(expires).text);
    return 0;
}

static bool take_port(const char **text, uint32_t *port) {
    size_t digits = strspn(*text, "0123456789");
    unsigned long number = strtoul(*text, NULL, 10);
    *text += digits;
    *port = (uint32_t)number;
    return digits && number <= UINT16_MAX;
}

static int read_ports(const char *text, struct ports *ports, struct error *err) {
    const char *rest = text;
    bool is_good = take_port(&rest, &ports->guest) && ports->guest;
    ports->host = ports->guest;
    ports->is_host_given = *rest == ':';
    rest += ports->is_host_given;
    if (is_good && (!ports->is_host_given || take_port(&rest, &ports->host)) && !*rest) return 0;
    error_format(err, EINVAL, "'%.100s' is not a port from 1 to 65535, or two with a colon", text);
    return error_remedy(err, "write the guest's first, as in 3000 or 80:8080");
}

static int run_port(struct settings *settings, char **operands) {
    struct error err;
    struct ports ports;
    if (read_ports(operands[1], &ports, &err) < 0 ||
        (settings->remote.url ? show_url : forward)(settings, operands[0], ports, &err) < 0)
        return say_failure(&err);
    return interrupt_received() ? 128 + interrupt_received() : 0;
}

const struct command command_port = {
    .path = "kiln port",
    .operands = "ID GUEST[:HOST]",
    .summary = "Forward a local TCP port to a sandbox, or print a port's URL",
    .details = "It prints where it listens, on 127.0.0.1, and runs until it is interrupted. HOST\n"
               "is by default the same as GUEST, or a free port if that is taken; 0 takes a free\n"
               "one. A pause ends the open connections, and new ones work after the resume.\n",
    .synonyms = SYNONYMS("forward", "port-forward", "expose"),
    .options =
        OPTIONS(GROUP("For a browser", {"url", NULL, "only print the port's URL, or a link if it is private",
                                        FLAG(remote.url)}),
                &settings_help, &settings_json, &settings_quiet),
    .least_operands = 2,
    .most_operands = 2,
    .run = run_port,
};
