#include "tests/support/http_rig.h"

#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <jansson.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>

#define PATIENCE_SECONDS 60
#define MOST 256
#define PIECE_BYTES (256 * KIB)
#define NOISE_BYTES (64 * MIB)

struct site site;

static struct visit visits[MOST];
static struct caller callers[MOST];
static size_t visits_seen, caller_count, first_descriptor_count;
static char key_folder[] = "/tmp/kiln-keys-XXXXXX";
static SSL_CTX *calling_context;

/* ---- The server's side. ---- */

static size_t on_body(void *data, struct bytes bytes) {
    struct visit *visit = data;
    size_t len = MIN(bytes.len, visit->room);
    visit->room -= len;
    visit->largest_offer = MAX(visit->largest_offer, bytes.len);
    assert_int_equal(buffer_append(&visit->body, bytes.data, len), 0);
    return len;
}

static void on_body_end(void *data) {
    ((struct visit *)data)->body_ends++;
}

static void on_drain(void *data) {
    ((struct visit *)data)->drains++;
}

static void on_close(void *data) {
    assert_non_null(TAKE(((struct visit *)data)->exchange));
}

const struct http_events VISIT_EVENTS = {on_body, on_body_end, on_drain, on_close};

static void on_request(struct http_exchange *exchange, void *data) {
    (void)data;
    assert_true(site.visit_count < MOST);
    struct visit *visit = &visits[site.visit_count++];
    *visit = (struct visit){.exchange = exchange, .room = SIZE_MAX};
    http_watch(exchange, &VISIT_EVENTS, visit);
    if (site.on_visit) site.on_visit(visit);
}

struct visit *visit_next(void) {
    UNTIL(site.visit_count > visits_seen);
    return &visits[visits_seen++];
}

void visit_allow(struct visit *visit, size_t room) {
    visit->room = room;
    http_resume_body(visit->exchange);
}

void visit_expect_body(const struct visit *visit, struct bytes body) {
    UNTIL(visit->body_ends);
    assert_int_equal(visit->body_ends, 1);
    assert_int_equal(visit->body.len, body.len);
    assert_true(!body.len || memcmp(visit->body.memory, body.data, body.len) == 0);
}

/* ---- The callers' side. ---- */

struct caller *caller_dial(const char *text) {
    assert_true(caller_count < MOST);
    struct caller *caller = &callers[caller_count++];
    *caller = (struct caller){.fd = socket(AF_INET, SOCK_STREAM, 0)};
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    place.sin_port = htons(strtoul(strrchr(http_server_url(site.server), ':') + 1, NULL, 10));
    assert_int_equal(connect(caller->fd, (struct sockaddr *)&place, sizeof place), 0);
    fcntl(caller->fd, F_SETFL, O_NONBLOCK);
    setsockopt(caller->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (site.is_secure) {
        caller->tls = SSL_new(calling_context);
        SSL_set_fd(caller->tls, caller->fd);
        SSL_set_connect_state(caller->tls);
    }
    caller_say(caller, text);
    return caller;
}

void caller_send(struct caller *caller, struct bytes bytes) {
    assert_int_equal(buffer_append(&caller->unsent, bytes.data, bytes.len), 0);
    site_settle();
}

void caller_say(struct caller *caller, const char *text) {
    caller_send(caller, (struct bytes){(const uint8_t *)text, strlen(text)});
}

void caller_leave(struct caller *caller) {
    SSL_free(TAKE(caller->tls));
    close_fd(&caller->fd);
}

static bool speak(struct caller *caller) {
    if (!caller->unsent.len) return false;
    const uint8_t *data = buffer_bytes(&caller->unsent).data;
    size_t most = MIN(caller->unsent.len, PIECE_BYTES);
    ssize_t len = caller->tls ? SSL_write(caller->tls, data, most) : write(caller->fd, data, most);
    if (len > 0) buffer_consume(&caller->unsent, len);
    return len > 0;
}

static bool hear(struct caller *caller) {
    if (caller->is_deaf || caller->has_ended) return false;
    uint8_t *room = buffer_reserve(&caller->heard, PIECE_BYTES + 1);
    ERR_clear_error();
    ssize_t len =
        caller->tls ? SSL_read(caller->tls, room, PIECE_BYTES) : read(caller->fd, room, PIECE_BYTES);
    room[MAX(len, 0)] = '\0';
    if (len > 0)
        caller->heard.len += len;
    else
        caller->has_ended = caller->tls ? !SSL_want_read(caller->tls) : len == 0 || errno != EAGAIN;
    return len > 0;
}

static const char *news_of(const struct caller *caller) {
    return caller->heard.len ? (const char *)caller->heard.memory + caller->taken_bytes : "";
}

static void drop_date(struct caller *caller) {
    const size_t len = strlen("\r\nDate: Thu, 01 Jan 1970 00:00:00 GMT");
    for (char *date; (date = strstr(news_of(caller), "\r\nDate: ")) && strlen(date) >= len;) {
        caller->heard.len -= len;
        memmove(date, date + len, (char *)caller->heard.memory + caller->heard.len + 1 - date);
    }
}

void caller_expect(struct caller *caller, const char *text) {
    UNTIL((drop_date(caller), caller->has_ended || strlen(news_of(caller)) >= strlen(text)));
    if (!text_starts_with(news_of(caller), text))
        fail_msg("expected:\n%s\nheard:\n%s", text, news_of(caller));
    caller->taken_bytes += strlen(text);
}

void caller_expect_end(struct caller *caller) {
    UNTIL(caller->has_ended);
    assert_string_equal(news_of(caller), "");
}

void caller_expect_refusal(struct caller *caller, int status, const char *words) {
    UNTIL(caller->has_ended);
    char start[32];
    snprintf(start, sizeof start, "HTTP/1.1 %d ", status);
    caller_expect(caller, start);
    const char *body = strstr(news_of(caller), "\r\nConnection: close\r\n\r\n");
    json_auto_t *reply = json_loads(body ? strchrnul(body, '{') : "", 0, NULL);
    const char *message = json_string_value(json_object_get(reply, "message"));
    if (!message || !strstr(message, words)) fail_msg("expected '%s' in:\n%s", words, news_of(caller));
    assert_int_equal(json_integer_value(json_object_get(reply, "code")), status);
}

/* ---- Both. ---- */

/* SIGPIPE is ignored for the callers only: the server must do without. */
static bool move_callers(void) {
    bool has_moved = false;
    signal(SIGPIPE, SIG_IGN);
    for (struct caller *caller = callers; caller < callers + caller_count; caller++) {
        if (caller->fd < 0) continue;
        has_moved |= speak(caller);
        has_moved |= hear(caller);
    }
    signal(SIGPIPE, SIG_DFL);
    return has_moved;
}

void site_settle(void) {
    struct pollfd events = {.fd = uv_backend_fd(&site.loop), .events = POLLIN};
    time_t since = time(NULL);
    for (int quiet_turns = 0; quiet_turns < 3;) {
        if (time(NULL) - since > PATIENCE_SECONDS) fail_msg("the loop never goes to sleep");
        bool is_alive = uv_run(&site.loop, UV_RUN_NOWAIT), has_moved = move_callers();
        bool has_work = is_alive && (uv_backend_timeout(&site.loop) == 0 || poll(&events, 1, 0) > 0);
        quiet_turns = has_moved || has_work ? 0 : quiet_turns + 1;
    }
}

void site_rest(time_t since, const char *awaited) {
    if (time(NULL) - since > PATIENCE_SECONDS) fail_msg("waited in vain until %s", awaited);
    usleep(500);
}

void site_reopen(struct http_server_options options) {
    if (site.server) http_server_close(TAKE(site.server));
    options.address = OR_DEFAULT(options.address, "127.0.0.1:0");
    options.on_request = on_request;
    options.certificate = site.is_secure ? site.certificate : NULL;
    options.key = site.is_secure ? site.key : NULL;
    struct error err;
    if (http_server_open(&site.loop, &options, &site.server, &err) < 0) fail_msg("%s", err.message);
    http_server_start(site.server);
}

static size_t count_descriptors(void) {
    size_t count = 0;
    for (int fd = 0; fd < 4 * MOST; fd++) count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

int site_begin(void **state) {
    (void)state;
    site.visit_count = visits_seen = caller_count = 0;
    site.on_visit = NULL;
    assert_int_equal(uv_loop_init(&site.loop), 0);
    first_descriptor_count = count_descriptors();
    site_reopen((struct http_server_options){0});
    return 0;
}

int site_end(void **state) {
    (void)state;
    if (site.server) http_server_close(TAKE(site.server));
    UNTIL(!uv_loop_alive(&site.loop));
    for (struct visit *visit = visits; visit < visits + site.visit_count; visit++) {
        assert_null(visit->exchange);
        buffer_free(&visit->body);
    }
    for (struct caller *caller = callers; caller < callers + caller_count; caller++) {
        caller_leave(caller);
        buffer_free(&caller->unsent);
        buffer_free(&caller->heard);
    }
    assert_int_equal(count_descriptors(), first_descriptor_count);
    return uv_loop_close(&site.loop);
}

int site_secure(void **state) {
    (void)state;
    assert_non_null(mkdtemp(key_folder));
    snprintf(site.certificate, sizeof site.certificate, "%s/certificate", key_folder);
    snprintf(site.key, sizeof site.key, "%s/key", key_folder);
    char command[512];
    snprintf(command, sizeof command,
             "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=kiln "
             "-addext subjectAltName=IP:127.0.0.1 -out %s -keyout %s 2>/dev/null",
             site.certificate, site.key);
    assert_int_equal(system(command), 0); /* NOLINT(cert-env33-c): all of it is our own text */

    site.is_secure = true;
    calling_context = SSL_CTX_new(TLS_client_method());
    SSL_CTX_set_mode(calling_context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_verify(calling_context, SSL_VERIFY_PEER, NULL);
    return SSL_CTX_load_verify_file(calling_context, site.certificate) == 1 ? 0 : -1;
}

int site_forget_keys(void **state) {
    (void)state;
    site.is_secure = false;
    SSL_CTX_free(calling_context);
    return unlink(site.certificate) || unlink(site.key) || rmdir(key_folder);
}

struct bytes site_noise(size_t len) {
    static uint64_t noise[NOISE_BYTES / sizeof(uint64_t)];
    static size_t count;
    assert_true(len <= sizeof noise);
    for (; count * sizeof *noise < len; count++) noise[count] = (count + 1) * 0x9e3779b97f4a7c15;
    return (struct bytes){(const uint8_t *)noise, len};
}
