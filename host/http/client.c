#include "host/http/client.h"

#include "host/http/address.h"
#include "host/http/incoming.h"
#include "host/http/outgoing.h"
#include "host/http/tls.h"
#include "host/loop/handles.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <netinet/tcp.h>
#include <string.h>

#define MAX_HEAD_BYTES (256 * KIB)
#define MAX_INTERIM_REPLIES 32
#define NEARBY_SYN_RETRIES 2 /* seven seconds */

/* A fetch looks its host up, calls each of its addresses until one answers, and then talks. It is freed once
 * it is over, and neither the lookup nor one of its own callbacks is under way. */
struct fetch {
    struct fetch_options options; /* only the callbacks may be used */
    char origin[sizeof(struct address)];
    bool is_busy, is_over;

    uv_getaddrinfo_t lookup;
    const struct addrinfo *next_place;
    struct watch *call;

    struct outgoing request;
    struct incoming reply;
    size_t interim_count;
    bool is_writing, owes_drain, is_body_held;
};

static void free_if_over(struct fetch *fetch) {
    if (!fetch->is_over || fetch->is_busy) return;
    uv_freeaddrinfo(fetch->lookup.addrinfo);
    watch_close(&fetch->call);
    stream_close(&fetch->request.stream);
    incoming_free(&fetch->reply);
    free(fetch);
}

void fetch_cancel(struct fetch *fetch) {
    fetch->is_over = true;
    free_if_over(fetch);
}

static void conclude(struct fetch *fetch, const struct error *failure) {
    if (fetch->is_over) return;
    fetch->is_over = fetch->is_busy = true;
    if (fetch->options.on_done) fetch->options.on_done(fetch->options.data, failure);
    fetch->is_busy = false;
}

/* ---- Talking. ---- */

static int parse(struct fetch *fetch, struct error *err) {
    if (incoming_parse(&fetch->reply, &fetch->request.stream->input, err) == 0) return 0;
    error_wrap(err, "cannot read the reply from %s", fetch->origin);
    return error_remedy(err, "check the URL's port, and whether it should begin with http or https");
}

static void await_reply(struct fetch *fetch, bool answers_head) {
    incoming_free(&fetch->reply);
    incoming_init(&fetch->reply, HTTP_RESPONSE, MAX_HEAD_BYTES);
    fetch->reply.answers_head = answers_head;
}

static int pass_over_interim(struct fetch *fetch, struct error *err) {
    if (++fetch->interim_count > MAX_INTERIM_REPLIES)
        return error_set(err, EPROTO, "%s sent more than %d interim replies", fetch->origin,
                         MAX_INTERIM_REPLIES);
    await_reply(fetch, fetch->reply.answers_head);
    return 0;
}

static int switch_protocols(struct fetch *fetch, struct error *err) {
    if (!fetch->options.on_switch)
        return error_set(err, EPROTO, "%s switched to another protocol, unasked", fetch->origin);
    fetch->is_over = true;
    fetch->options.on_switch(fetch->options.data, fetch->reply.headers, TAKE(fetch->request.stream));
    return 0;
}

static int read_head(struct fetch *fetch, struct error *err) {
    struct incoming *reply = &fetch->reply;
    while (reply->stage == INCOMING_HEAD && fetch->request.stream->input.len) {
        if (parse(fetch, err) < 0) return -1;
        if (reply->stage == INCOMING_HEAD) break;
        int status = reply->parser.status_code;
        if (status == 101) return switch_protocols(fetch, err);
        if (status < 200 && pass_over_interim(fetch, err) < 0) return -1;
        if (status >= 200 && fetch->options.on_head)
            fetch->options.on_head(fetch->options.data, status, reply->headers);
    }
    return 0;
}

static int read_body(struct fetch *fetch, struct error *err) {
    struct bytes *body = &fetch->reply.body;
    if (fetch->is_over || fetch->is_body_held || fetch->reply.stage == INCOMING_HEAD) return 0;
    if (parse(fetch, err) < 0) return -1;
    if (!body->len) return 0;

    /* Held from before the call, so that a resume from inside it counts. */
    fetch->is_body_held = true;
    bytes_skip(body, fetch->options.on_body ? fetch->options.on_body(fetch->options.data, *body) : body->len);
    if (!body->len) fetch->is_body_held = false;
    return 0;
}

/* Returns 1 once the whole reply has been taken. A failure to send is left until the input has ended too,
 * since a server may answer and close without reading all of the request. */
static int read_reply(struct fetch *fetch, struct error *err) {
    const struct stream *stream = fetch->request.stream;
    if (read_head(fetch, err) < 0 || read_body(fetch, err) < 0) return -1;
    if (fetch->is_over || fetch->reply.body.len) return 0;
    if (stream->has_ended && !stream->failure.code) incoming_finish(&fetch->reply);
    if (fetch->reply.stage == INCOMING_WHOLE) return 1;
    if (!stream->has_ended && stream->failure.code != ENOMEM) return 0;

    if (!stream->failure.code)
        return error_set(err, ECONNRESET, "%s closed the connection before its reply was complete",
                         fetch->origin);
    *err = stream->failure;
    return error_wrap(err, "%s", fetch->origin);
}

static void report_drain(struct fetch *fetch) {
    if (fetch->is_over || !fetch->owes_drain || fetch_backlog(fetch) || fetch->request.stream->failure.code)
        return;
    fetch->owes_drain = false;
    if (fetch->options.on_drain) fetch->options.on_drain(fetch->options.data);
}

static void on_turn(void *data) {
    struct fetch *fetch = data;
    struct stream *stream = fetch->request.stream;
    struct error err;
    fetch->is_busy = true;
    outgoing_send(&fetch->request);
    int result = read_reply(fetch, &err);
    if (result == 0)
        report_drain(fetch);
    else
        conclude(fetch, result < 0 ? &err : NULL);
    fetch->is_busy = false;
    if (!fetch->is_over) stream_wait(stream, !stream->input.len && !fetch->reply.body.len);
    free_if_over(fetch);
}

void fetch_write(struct fetch *fetch, struct bytes bytes) {
    if (!fetch->is_writing) return;
    outgoing_write(&fetch->request, bytes);
    fetch->owes_drain = true;
    stream_wake(fetch->request.stream);
}

void fetch_end_body(struct fetch *fetch) {
    if (!fetch->is_writing) return;
    fetch->is_writing = false;
    outgoing_end(&fetch->request);
    stream_wake(fetch->request.stream);
}

size_t fetch_backlog(const struct fetch *fetch) {
    return stream_backlog(fetch->request.stream);
}

void fetch_resume(struct fetch *fetch) {
    fetch->is_body_held = false;
    stream_wake(fetch->request.stream);
}

/* ---- Connecting. ---- */

static void on_answer(void *data);

static int call(struct fetch *fetch, const struct addrinfo *place) {
    AUTO_CLOSE int fd = socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fetch->options.tls) setsockopt(fd, SOL_TCP, TCP_SYNCNT, &(int){NEARBY_SYN_RETRIES}, sizeof(int));
    if (fd < 0 || (connect(fd, place->ai_addr, place->ai_addrlen) < 0 && errno != EINPROGRESS)) return -1;
    fetch->call = watch_open(fetch->lookup.loop, take_fd(&fd), on_answer, fetch);
    if (!fetch->call) return -1;
    watch_for_writing(fetch->call, true);
    return 0;
}

/* `code` is why the call before failed. A refusal says more than that another kind of address is no use. */
static void call_next(struct fetch *fetch, int code) {
    while (fetch->next_place) {
        const struct addrinfo *place = fetch->next_place;
        fetch->next_place = place->ai_next;
        if (call(fetch, place) == 0) return;
        if (code != ECONNREFUSED) code = errno;
    }
    struct error err;
    errno = code;
    error_errno(&err, "cannot connect to %s", fetch->origin);
    conclude(fetch, &err);
}

static int hand_over(struct fetch *fetch) {
    int code = 0;
    if (getsockopt(fetch->call->fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){sizeof code}) < 0) return errno;
    if (code) return code;
    int fd = fcntl(fetch->call->fd, F_DUPFD_CLOEXEC, 0);
    return fd < 0 || stream_start(fetch->request.stream, fd) < 0 ? errno : 0;
}

static void on_answer(void *data) {
    struct fetch *fetch = data;
    int code = hand_over(fetch);
    watch_close(&fetch->call);
    if (code) call_next(fetch, code);
    free_if_over(fetch);
}

static void on_looked_up(uv_getaddrinfo_t *lookup, int status, struct addrinfo *places) {
    struct fetch *fetch = CONTAINER_OF(lookup, struct fetch, lookup);
    fetch->is_busy = false;
    fetch->next_place = places;
    if (status < 0) {
        struct error err;
        error_set(&err, EHOSTUNREACH, "cannot find %s: %s", fetch->origin, uv_strerror(status));
        error_remedy(&err, "check the host's name in the URL");
        conclude(fetch, &err);
    } else if (!fetch->is_over) {
        call_next(fetch, EHOSTUNREACH);
    }
    free_if_over(fetch);
}

/* An address in numbers need not wait for a thread. If this fails, the lookup's way says why. */
static bool call_number(struct fetch *fetch, uv_loop_t *loop, const char *host, const char *port) {
    const struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *place;
    if (getaddrinfo(host, port, &hints, &place) != 0) return false;
    fetch->lookup.loop = loop;
    bool is_calling = call(fetch, place) == 0;
    freeaddrinfo(place);
    return is_calling;
}

/* ---- Starting. ---- */

struct url {
    bool is_secure;
    struct address address;
    const char *target;
};

static bool is_one_word(const char *text) {
    for (; *text; text++)
        if ((uint8_t)*text <= ' ' || (uint8_t)*text >= 0x7f) return false;
    return true;
}

static int parse_url(struct fetch *fetch, const char *text, struct url *url, struct error *err) {
    url->is_secure = strncasecmp(text, "https://", strlen("https://")) == 0;
    if (is_one_word(text) && (url->is_secure || strncasecmp(text, "http://", strlen("http://")) == 0)) {
        const char *origin = text + strlen(url->is_secure ? "https://" : "http://");
        size_t len = strcspn(origin, "/?");
        url->target = origin + len;
        snprintf(fetch->origin, sizeof fetch->origin, "%.*s", (int)len, origin);
        if (address_parse(&url->address, origin, len)) return 0;
    }
    char shown[256];
    text_escape(shown, sizeof shown, text, strlen(text), TEXT_ONE_LINE);
    error_set(err, EINVAL, "'%s' is not an HTTP URL", shown);
    return error_remedy(err, "write it like http://127.0.0.1:5456, with no spaces");
}

static void write_request(struct fetch *fetch, const struct fetch_options *options, const char *target) {
    struct outgoing *request = &fetch->request;
    const char *method = OR_DEFAULT(options->method, "GET");
    outgoing_text(request, method);
    outgoing_text(request, *target == '/' || strcmp(target, "*") == 0 ? " " : " /");
    outgoing_text(request, target);
    outgoing_text(request, " HTTP/1.1\r\n");
    if (!http_find_header(options->headers, "Host")) outgoing_header(request, "Host", fetch->origin);
    outgoing_headers(request, options->headers);

    bool is_head = strcmp(method, "HEAD") == 0, only_asks = is_head || strcmp(method, "GET") == 0;
    bool has_length = http_find_header(options->headers, "Content-Length");
    if (!has_length && options->streams_body)
        outgoing_declare_chunks(request);
    else if (!has_length && (options->body.len || !only_asks))
        outgoing_declare_length(request, options->body.len);
    outgoing_text(request, "\r\n");
    outgoing_write(request, options->body);
    fetch->is_writing = options->streams_body;
    await_reply(fetch, is_head);
}

/* Takes the socket, if there is one, and else looks for the host. */
static int begin(struct fetch *fetch, uv_loop_t *loop, int fd, const struct fetch_options *options,
                 struct error *err) {
    AUTO_CLOSE int owned = fd;
    struct url url;
    SSL *tls = NULL;
    if (parse_url(fetch, options->url, &url, err) < 0) return -1;
    const char *host = url.address.host;
    if (url.is_secure && (options->tls ? tls_connect_with(options->tls, host, &tls, err)
                                       : tls_connect(host, options->authority, &tls, err)) < 0)
        return -1;
    fetch->request.stream = stream_open(loop, tls, on_turn, fetch);
    if (!fetch->request.stream) return error_no_memory(err);
    write_request(fetch, options, url.target);
    if (fd >= 0)
        return stream_start(fetch->request.stream, take_fd(&owned)) < 0
                   ? error_errno(err, "cannot talk to %s", fetch->origin)
                   : 0;

    const char *port = *url.address.port ? url.address.port : url.is_secure ? "443" : "80";
    if (call_number(fetch, loop, host, port)) return 0;
    errno = -uv_getaddrinfo(loop, &fetch->lookup, on_looked_up, host, port,
                            &(struct addrinfo){.ai_socktype = SOCK_STREAM});
    if (errno) return error_errno(err, "cannot look up %s", fetch->origin);
    fetch->is_busy = true;
    return 0;
}

int fetch_start_over(uv_loop_t *loop, int fd, const struct fetch_options *options, struct fetch **fetch,
                     struct error *err) {
    AUTO_CLOSE int owned = fd;
    struct fetch *made = calloc(1, sizeof *made);
    if (!made) return error_no_memory(err);
    made->options = *options;
    if (begin(made, loop, take_fd(&owned), options, err) < 0) {
        fetch_cancel(made);
        return -1;
    }
    *fetch = made;
    return 0;
}

int fetch_start(uv_loop_t *loop, const struct fetch_options *options, struct fetch **fetch,
                struct error *err) {
    return fetch_start_over(loop, -1, options, fetch, err);
}

int fetch_start_on(uv_loop_t *loop, int fd, const char *peer, const struct fetch_options *options,
                   struct fetch **fetch, struct error *err) {
    AUTO_CLOSE int owned = fd;
    struct fetch *made = calloc(1, sizeof *made);
    if (!made) return error_no_memory(err);
    made->options = *options;
    snprintf(made->origin, sizeof made->origin, "%s", peer);
    made->request.stream = stream_open(loop, NULL, on_turn, made);
    if (!made->request.stream || stream_start(made->request.stream, take_fd(&owned)) < 0) {
        error_errno(err, "cannot talk to %s", peer);
        fetch_cancel(made);
        return -1;
    }
    write_request(made, options, options->url);
    *fetch = made;
    return 0;
}
