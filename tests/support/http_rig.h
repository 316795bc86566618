/* An HTTP server on loopback and raw sockets that call it, all on one thread, so that a test plays both ends.
 */
#pragma once

#include "host/http/server.h"
#include "protocol/base/cleanup.h"
#include <openssl/types.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>

#include <cmocka.h>

#define LITERAL(text) ((struct bytes){(const uint8_t *)(text), sizeof(text) - 1})

/* An exchange, as the server's user has seen it. */
struct visit {
    struct http_exchange *exchange; /* NULL once it is closed */
    struct buffer body;
    size_t room; /* how much more of the body is taken */
    size_t largest_offer, body_ends, drains;
};

struct caller {
    struct buffer unsent, heard;
    size_t taken_bytes; /* of what was heard */
    bool is_deaf, has_ended;
    int fd;
    SSL *tls;
};

extern struct site {
    uv_loop_t loop;
    struct http_server *server;
    bool is_secure;
    char certificate[64], key[64]; /* for 127.0.0.1 */
    size_t visit_count;
    void (*on_visit)(struct visit *visit); /* or NULL */
} site;

/* For a group of tests. After the first, servers and callers use TLS. */
int site_secure(void **state);
int site_forget_keys(void **state);
/* For each test. The end checks that every exchange, handle and descriptor was closed. */
int site_begin(void **state);
int site_end(void **state);
#define SITE_TEST(test) cmocka_unit_test_setup_teardown(test, site_begin, site_end)

/* Replaces the server, which at first has the default limits. */
void site_reopen(struct http_server_options options);
/* Runs the loop and the callers until neither has anything to do. */
void site_settle(void);
void site_rest(time_t since, const char *awaited);

#define UNTIL(condition) \
    for (time_t since = time(NULL); site_settle(), !(condition);) site_rest(since, #condition)

extern const struct http_events VISIT_EVENTS;
/* Waits for the next request. */
struct visit *visit_next(void);
void visit_allow(struct visit *visit, size_t room);
/* Waits for the end of the body. */
void visit_expect_body(const struct visit *visit, struct bytes body);

/* Connects, and says the text. */
struct caller *caller_dial(const char *text);
void caller_send(struct caller *caller, struct bytes bytes);
void caller_say(struct caller *caller, const char *text);
/* Waits for these to be the next bytes. A Date header is passed over. */
void caller_expect(struct caller *caller, const char *text);
/* Waits for the server to close, with nothing more said. */
void caller_expect_end(struct caller *caller);
/* Waits for one of the server's own errors, and for it to close. */
void caller_expect_refusal(struct caller *caller, int status, const char *words);
void caller_leave(struct caller *caller);

/* The first `len` of 64 MiB that do not repeat. */
struct bytes site_noise(size_t len);
