/* The screen gives the same verdict wherever a guest's bytes are split, and lets no other name through. */
#include "host/egress/screen.h"

#include "protocol/base/cleanup.h"
#include <openssl/ssl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define BYTES(literal) ((struct bytes){(const uint8_t *)(literal), sizeof(literal) - 1})
#define GET(host) "GET / HTTP/1.1\r\nHost: " host "\r\n\r\n"
#define GOOD GET("ok.test")
#define UPGRADE "GET / HTTP/1.1\r\nHost: ok.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
#define OFFER GET("ok.test\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA")
#define UTF8 "GET /\303\251?q=\303\251 HTTP/1.1\r\nHost: ok.test\r\nX: \303\251\r\n\r\n"
#define RECORD_HEAD_BYTES 5

static struct error err;

/* Returns how much has passed. */
static size_t feed(struct bytes sent, size_t piece_bytes) {
    struct screen *screen = screen_new("ok.test");
    size_t total = 0, passed;
    err = (struct error){0};
    for (size_t seen = 0; seen < sent.len; total += passed) {
        seen = MIN(seen + piece_bytes, sent.len);
        if (screen_check(screen, (struct bytes){sent.data + total, seen - total}, &passed, &err) < 0) break;
    }
    screen_free(screen);
    return total;
}

#define EACH_SPLIT(piece_bytes, sent) \
    for (size_t piece_bytes = 1; piece_bytes < 2 * (sent).len; piece_bytes += 1 + piece_bytes / 16)

static void assert_passes(struct bytes sent) {
    EACH_SPLIT(piece_bytes, sent)
    if (feed(sent, piece_bytes) != sent.len)
        fail_msg("%.*s was held: %s", (int)sent.len, sent.data, err.message);
}

static void assert_stopped(struct bytes sent, const char *cause) {
    EACH_SPLIT(piece_bytes, sent) {
        size_t passed = feed(sent, piece_bytes);
        if (!strstr(err.message, cause) || passed == sent.len || memmem(sent.data, passed, " evil", 5))
            fail_msg("%.*s was not stopped for %s: %s", (int)sent.len, sent.data, cause, err.message);
    }
}

static void requests_for_the_name_pass_with_their_bodies(void **state) {
    (void)state;
    assert_passes(BYTES(GOOD "\r\n" GET("OK.test.:8080 ") "GET / HTTP/1.0\r\n\r\n"));
    assert_passes(
        BYTES("PUT / HTTP/1.1\r\nhost:ok.test\r\nX:\r\nContent-Length: 35\r\n\r\n" GET("evil.test") GOOD));
    assert_passes(BYTES(
        "POST / HTTP/1.1\r\nHost: ok.test\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n" GOOD));
    assert_passes(BYTES(UPGRADE "\x81\x85 any frame\n"));
    assert_passes(BYTES(OFFER OFFER GOOD));
    assert_passes(BYTES(UTF8 UTF8));
}

static void any_request_for_another_name_is_stopped(void **state) {
    (void)state;
    assert_stopped(BYTES(GET("evil.test")), "\"evil.test\" as its Host");
    assert_stopped(BYTES("\r\n" GOOD GOOD GET("evil.test")), "evil.test");
    assert_stopped(BYTES(UPGRADE GET("evil.test")), "evil.test");
    assert_stopped(BYTES(GET("ok.test\r\nHOST: evil.test")), "evil.test");
    assert_stopped(BYTES(GET("ok.test:1@evil.test")), "evil.test");
    assert_stopped(BYTES(GET("")), "Host");
    assert_stopped(BYTES("GET / HTTP/1.1\r\n\r\n"), "no Host");
    assert_stopped(BYTES("GET http://other.test/ HTTP/1.1\r\nHost: ok.test\r\n\r\n"), "target");
    assert_stopped(BYTES("CONNECT other.test:443 HTTP/1.1\r\nHost: ok.test\r\n\r\n"), "target");
}

static void what_a_server_might_read_otherwise_is_stopped(void **state) {
    (void)state;
    assert_stopped(BYTES("GET / HTTP/1.1\r\nHost : evil.test\r\n\r\n"), "malformed");
    assert_stopped(BYTES("get / http/1.1\nHost: evil.test\n\n"), "malformed");
    assert_stopped(BYTES("GET / HTTP/1.1\rHost: evil.test\r\r"), "malformed");
    assert_stopped(BYTES("GET\t/\tHTTP/1.1\r\nHost: evil.test\r\n\r\n"), "malformed");
    assert_stopped(BYTES("GET /\r\nHost: evil.test\r\n\r\n"), "evil.test");
    assert_stopped(BYTES("\v\240" GET("evil.test")), "evil.test");
    assert_stopped(BYTES("ODD / HTTP/1.1\r\nHost: evil.test\r\n\r\n"), "malformed");
    assert_stopped(BYTES(GET("ok.test\r\n evil.test")), "ok.test");
    assert_stopped(BYTES(GET("ok.test\r\nContent-Length: 3\r\nTransfer-Encoding: chunked") "0\r\n\r\n"),
                   "malformed");
    assert_stopped(BYTES("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), "HTTP/2");
    assert_stopped(BYTES(OFFER "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), "HTTP/2");
    assert_stopped(BYTES(GET("ok.test\r\nHost\240: evil.test")), "malformed");
}

static void other_protocols_are_never_held(void **state) {
    (void)state;
    assert_passes(BYTES("hello"));
    assert_passes(BYTES("GET key\r\nGET other\r\n"));
    assert_passes(BYTES("{\"path\": \"lib/http/client.py\", \"version\": \"HTTP/1.1\"}\n"));
    assert_passes(BYTES("\26\1\0\0\2\0\0\0\0\0\0\0")); /* MongoDB, whose messages begin with their length */
    assert_passes(BYTES("SSH-2.0-OpenSSH_9.2\r\n\0\0\1"));
    assert_passes(BYTES("\0\0\0\10\4\322\26/"));
}

static void a_head_without_end_is_not_held_without_end(void **state) {
    (void)state;
    static uint8_t sent[2 * SCREEN_MAX_HELD_BYTES];
    static const char start[] = "GET / HTTP/1.1\r\nX: ";
    memcpy(memset(sent, 'x', sizeof sent), start, sizeof start - 1);
    assert_true(feed((struct bytes){sent, sizeof sent}, 1000) < sizeof start);
    assert_non_null(strstr(err.message, "over 128 KiB"));
}

/* Appends what OpenSSL sends, in records of at most that size. */
static struct bytes add_hello(struct buffer *out, const char *name, size_t record_bytes) {
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *client = SSL_new(context);
    SSL_set_bio(client, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    if (name) SSL_set_tlsext_host_name(client, name);
    SSL_connect(client);
    char *record;
    size_t total = (size_t)BIO_get_mem_data(SSL_get_wbio(client), &record);
    for (size_t at = RECORD_HEAD_BYTES, len; (len = MIN(record_bytes, total - at)); at += len) {
        buffer_append(out, (uint8_t[]){22, 3, 1, (uint8_t)(len >> 8), (uint8_t)len}, RECORD_HEAD_BYTES);
        buffer_append(out, record + at, len);
    }
    SSL_free(client);
    SSL_CTX_free(context);
    return buffer_bytes(out);
}

static void a_tls_hello_must_give_the_name_however_it_is_cut_into_records(void **state) {
    (void)state;
    for (size_t record_bytes = 1; record_bytes < 4 * KIB; record_bytes *= 7) {
        AUTO(buffer_free) struct buffer good = {0}, bad = {0}, nameless = {0};
        assert_passes(add_hello(&good, "OK.test", record_bytes));
        assert_stopped(add_hello(&bad, "other.test", record_bytes), "\"other.test\" as its TLS server name");
        assert_stopped(add_hello(&nameless, NULL, record_bytes), "no server name");
        assert_int_equal(feed(buffer_bytes(&bad), 1), 0);
    }
}

static void so_must_one_with_an_odd_version_or_after_a_record_that_servers_skip(void **state) {
    (void)state;
    const struct bytes starts[] = {BYTES(""), BYTES("\25\3\1\0\2\1\132"), BYTES("\24\3\3\0\1\1")};
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        for (uint8_t version = 0; version < 5; version++) {
            AUTO(buffer_free) struct buffer sent = {0};
            buffer_append(&sent, starts[i].data, starts[i].len);
            add_hello(&sent, "other.test", 4 * KIB);
            sent.memory[starts[i].len + 1] = version;
            assert_stopped(buffer_bytes(&sent), "other.test");
        }
    }
}

static void so_must_a_second_hello(void **state) {
    (void)state;
    for (size_t record_bytes = 1; record_bytes < 4 * KIB; record_bytes *= 7) {
        AUTO(buffer_free) struct buffer sent = {0};
        add_hello(&sent, "ok.test", 4 * KIB);
        assert_stopped(add_hello(&sent, "other.test", record_bytes), "other.test");
        buffer_free(&sent);
        add_hello(&sent, "ok.test", 4 * KIB);
        buffer_append(&sent, "\24\3\3\0\1\1", 6);
        assert_stopped(add_hello(&sent, "other.test", record_bytes), "other.test");
    }
}

static void a_resumed_sessions_encrypted_message_is_not_taken_for_one(void **state) {
    (void)state;
    AUTO(buffer_free) struct buffer sent = {0};
    add_hello(&sent, "ok.test", 4 * KIB);
    buffer_append(&sent, "\24\3\3\0\1\1", 6);
    buffer_append(&sent, (uint8_t[RECORD_HEAD_BYTES + 40]){22, 3, 3, 0, 40, 1, 0x99, 0x99, 0x99},
                  RECORD_HEAD_BYTES + 40);
    assert_passes(buffer_bytes(&sent));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(requests_for_the_name_pass_with_their_bodies),
        cmocka_unit_test(any_request_for_another_name_is_stopped),
        cmocka_unit_test(what_a_server_might_read_otherwise_is_stopped),
        cmocka_unit_test(other_protocols_are_never_held),
        cmocka_unit_test(a_head_without_end_is_not_held_without_end),
        cmocka_unit_test(a_tls_hello_must_give_the_name_however_it_is_cut_into_records),
        cmocka_unit_test(so_must_one_with_an_odd_version_or_after_a_record_that_servers_skip),
        cmocka_unit_test(so_must_a_second_hello),
        cmocka_unit_test(a_resumed_sessions_encrypted_message_is_not_taken_for_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
