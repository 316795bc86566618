#include "host/http/connection.h"

#include "host/http/exchange.h"
#include "host/http/splice.h"
#include "host/http/tls.h"
#include "host/loop/handles.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>

#define SURPLUS_PATIENCE_MS 2000
#define HALF_CLOSED_IDLES 10 /* how many idle times a switched connection may be half closed and silent */
#define SYNTAX_REMEDY "check that the client speaks HTTP/1.1, and percent-encodes the URL"

/* A connection goes down this list, and from FINISHING back to the top if it is kept. Most skip SWITCHED. */
enum phase {
    AWAITING,   /* a request's head */
    EXCHANGING, /* until the reply is over */
    SWITCHED,   /* to another protocol, for good */
    FINISHING,  /* sending the rest of the reply, and discarding the rest of the request */
    LINGERING,  /* until the client closes, since a close with unread input could lose the reply */
    DONE,
};

struct connection {
    struct connections *owner;
    struct list link, spare_link;
    struct stream *stream;
    struct alarm *deadline;
    struct address peer;
    enum phase phase;
    bool is_surplus, is_starved;
    struct incoming request;
    struct http_exchange *exchange; /* while EXCHANGING or SWITCHED */
    uint64_t discarded_bytes;
};

static void renew_deadline(struct connection *connection) {
    uint64_t idle_ms = connection->owner->options.idle_ms;
    alarm_set(connection->deadline, connection->is_surplus ? MIN(idle_ms, SURPLUS_PATIENCE_MS) : idle_ms);
}

static void enter(struct connection *connection, enum phase phase) {
    connection->phase = phase;
    connection->is_starved = false;
    list_remove(&connection->spare_link);
    if (phase == EXCHANGING || phase == SWITCHED)
        alarm_stop(connection->deadline);
    else
        renew_deadline(connection);
    if (phase == LINGERING) stream_end(connection->stream);
}

static void become_spare(struct connection *connection) {
    stream_trim(connection->stream);
    if (!connection->is_surplus) list_append(&connection->owner->spare, &connection->spare_link);
}

static void close_exchange(struct connection *connection) {
    struct http_exchange *exchange = TAKE(connection->exchange);
    if (!exchange) return;
    exchange->stage = REPLY_OVER;
    outgoing_send(&exchange->reply);
    if (exchange->events && exchange->events->on_close) exchange->events->on_close(exchange->data);
    request_free(exchange);
    free(exchange);
}

static size_t *count_of(const struct connection *connection) {
    return connection->is_surplus ? &connection->owner->surplus_count : &connection->owner->served_count;
}

static void close_connection(struct connection *connection) {
    close_exchange(connection);
    --*count_of(connection);
    list_remove(&connection->link);
    list_remove(&connection->spare_link);
    stream_close(&connection->stream);
    alarm_close(&connection->deadline);
    incoming_free(&connection->request);
    free(connection);
}

/* ---- AWAITING ---- */

static struct http_exchange blank_exchange(struct connection *connection) {
    return (struct http_exchange){
        .request = &connection->request, .peer = connection->peer.host, .reply.stream = connection->stream};
}

static void refuse(struct connection *connection, int status, const struct error *why) {
    if (connection->exchange) return reply_refuse(connection->exchange, status, why);
    struct http_exchange exchange = blank_exchange(connection);
    reply_refuse(&exchange, status, why);
    enter(connection, LINGERING);
}

static int parse(struct connection *connection) {
    struct error err;
    if (incoming_parse(&connection->request, &connection->stream->input, &err) == 0) return 0;
    struct error why;
    error_set(&why, err.code, "the request is %s", err.message);
    error_remedy(&why, "%s", err.code == E2BIG ? "shorten its URL and headers" : SYNTAX_REMEDY);
    refuse(connection, err.code == E2BIG ? 431 : 400, &why);
    return -1;
}

static void refuse_surplus(struct connection *connection) {
    struct error why;
    error_set(&why, EBUSY, "the server has its limit of %" PRIu64 " connections",
              connection->owner->options.max_connections);
    error_remedy(&why, "try again shortly, or raise the limit");
    refuse(connection, 503, &why);
}

static void refuse_plain(struct connection *connection) {
    struct error why;
    error_set(&why, EPROTO, "this port is for TLS only");
    error_remedy(&why, "begin the URL with https://");
    refuse(connection, 400, &why);
}

static void open_exchange(struct connection *connection) {
    struct http_exchange *exchange = connection->exchange = malloc(sizeof *exchange);
    if (!exchange) return refuse(connection, 503, &NO_MEMORY);
    *exchange = blank_exchange(connection);
    enter(connection, EXCHANGING);

    struct error why;
    const struct http_server_options *options = &connection->owner->options;
    int status = request_examine(exchange, options, &why);
    if (status) return refuse(connection, status, &why);
    if (parse(connection) == 0) options->on_request(exchange, options->data);
}

static void await_head(struct connection *connection) {
    if (connection->owner->is_closing) return;
    /* A head's first bytes earn it new time and the last place among the spare. Later ones earn nothing. */
    bool begins = connection->stream->input.len && !connection->request.framing_bytes;
    if (begins && !connection->is_surplus) {
        enter(connection, AWAITING);
        become_spare(connection);
    }
    if (parse(connection) < 0) return;
    if (connection->request.stage == INCOMING_HEAD) {
        stream_send(connection->stream); /* TLS's handshake */
        if (connection->stream->has_ended) enter(connection, DONE);
    } else if (connection->stream->has_declined_tls) {
        refuse_plain(connection);
    } else if (connection->is_surplus) {
        refuse_surplus(connection);
    } else {
        open_exchange(connection);
    }
}

/* ---- EXCHANGING ---- */

static void read_body(struct connection *connection) {
    struct http_exchange *exchange = connection->exchange;
    if (exchange->stage == REPLY_OVER || parse(connection) < 0) return;
    bool has_progressed = connection->request.body.len;
    struct error why;
    if (request_deliver(exchange, &why) < 0) return refuse(connection, 400, &why);

    bool was_starved = connection->is_starved;
    connection->is_starved = request_is_starved(exchange);
    if (!connection->is_starved)
        alarm_stop(connection->deadline);
    else if (has_progressed || !was_starved)
        renew_deadline(connection);
}

/* What it sent before it hung up is still delivered, for as long as that is taken without delay. */
static bool has_client_left(const struct connection *connection) {
    if (connection->is_starved) return connection->stream->has_ended;
    return connection->stream->is_hung_up && !request_wants_body(connection->exchange);
}

static void carry_exchange(struct connection *connection) {
    struct http_exchange *exchange = connection->exchange;
    read_body(connection);
    reply_send(exchange);
    if (exchange->counterpart) {
        enter(connection, SWITCHED);
    } else if (exchange->stage == REPLY_OVER) {
        enter(connection, exchange->keeps_alive ? FINISHING : LINGERING);
        close_exchange(connection);
    } else if (has_client_left(connection)) {
        enter(connection, DONE);
    }
}

/* ---- SWITCHED ---- */

static void carry_bytes(struct connection *connection) {
    struct stream *counterpart = connection->exchange->counterpart;
    if (connection->exchange->is_cut || !splice_turn(connection->stream, counterpart))
        return enter(connection, DONE);
    if (connection->stream->is_hung_up || counterpart->is_hung_up)
        alarm_set(connection->deadline, HALF_CLOSED_IDLES * connection->owner->options.idle_ms);
}

/* ---- FINISHING and LINGERING ---- */

static bool send_rest(struct connection *connection) {
    uint64_t sent_bytes = connection->stream->sent_bytes;
    stream_send(connection->stream);
    if (connection->stream->sent_bytes != sent_bytes) renew_deadline(connection);
    return !stream_backlog(connection->stream);
}

static bool discard_body(struct connection *connection) {
    struct incoming *request = &connection->request;
    struct error ignored;
    request->body.len = 0;
    if (incoming_parse(request, &connection->stream->input, &ignored) < 0) return false;
    connection->discarded_bytes += request->body.len;
    request->body.len = 0;
    if (request->stage == INCOMING_WHOLE) return true;
    return connection->discarded_bytes <= MAX_DISCARDED_BYTES && !connection->stream->has_ended;
}

static void await_request(struct connection *connection) {
    incoming_free(&connection->request);
    incoming_init(&connection->request, HTTP_REQUEST, connection->owner->options.max_head_bytes);
    connection->discarded_bytes = 0;
    enter(connection, AWAITING);
    become_spare(connection);
    stream_wake(connection->stream);
}

static void finish(struct connection *connection) {
    if (!discard_body(connection)) return enter(connection, LINGERING);
    if (!send_rest(connection) || connection->request.stage != INCOMING_WHOLE) return;
    await_request(connection);
}

static void linger(struct connection *connection) {
    struct stream *stream = connection->stream;
    connection->request.body.len = 0;
    buffer_consume(&stream->input, stream->input.len);
    if (!send_rest(connection)) return;
    if (stream->has_ended)
        enter(connection, DONE);
    else
        become_spare(connection);
}

/* ---- Turns. ---- */

/* A turn takes up at most one request, so that a client with many in line does not hold up the others. */
static void on_turn(void *data) {
    static void (*const STEPS[])(struct connection *) = {[AWAITING] = await_head,
                                                         [EXCHANGING] = carry_exchange,
                                                         [SWITCHED] = carry_bytes,
                                                         [FINISHING] = finish,
                                                         [LINGERING] = linger};

    struct connection *connection = data;
    struct stream *stream = connection->stream;
    for (enum phase phase = AWAITING; phase < DONE; phase++)
        if (connection->phase == phase) STEPS[phase](connection);
    if (connection->phase == SWITCHED) return;
    if (connection->phase == DONE || stream->failure.code) return close_connection(connection);
    stream_wait(stream, !stream->input.len && !connection->request.body.len);
}

static void on_deadline(void *data) {
    struct connection *connection = data;
    bool is_in_head = connection->phase == AWAITING && connection->request.framing_bytes;
    if (!is_in_head && connection->phase != EXCHANGING) return close_connection(connection);

    struct error why;
    error_set(&why, ETIMEDOUT, "the rest of the request did not arrive within %g s",
              connection->owner->options.idle_ms / 1000.0);
    error_remedy(&why, "send it again, without stopping");
    refuse(connection, 408, &why);
}

void connections_add(struct connections *connections, int fd, const struct address *peer) {
    AUTO_CLOSE int owned = fd;
    AUTO_FREE struct connection *made = malloc(sizeof *made);
    SSL *tls = made && connections->tls ? tls_accept(connections->tls) : NULL;
    if (!made || (connections->tls && !tls)) return;

    struct connection *connection = TAKE(made);
    *connection = (struct connection){
        .owner = connections,
        .stream = stream_open(connections->loop, tls, on_turn, connection),
        .deadline = alarm_open(connections->loop, on_deadline, connection),
        .peer = *peer,
        .is_surplus = connections->served_count >= connections->options.max_connections &&
                      !connections_make_room(connections),
    };
    ++*count_of(connection);
    list_append(&connections->all, &connection->link);
    if (connection->stream && connection->deadline && stream_start(connection->stream, take_fd(&owned)) == 0)
        await_request(connection);
    else
        close_connection(connection);
}

bool connections_make_room(struct connections *connections) {
    LIST_EACH (struct connection, connection, &connections->spare, spare_link) {
        if (connection->stream->input.len || stream_has_news(connection->stream)) continue;
        close_connection(connection);
        return true;
    }
    return false;
}

void connections_close_all(struct connections *connections) {
    LIST_EACH (struct connection, connection, &connections->all, link) {
        close_exchange(connection);
        stream_send(connection->stream);
        close_connection(connection);
    }
}
