/* A guest reaches what its rules allow and nothing else, and the host reaches its ports. */
#include "tests/support/rig.h"

#include "protocol/base/cleanup.h"
#include "tests/support/loopback.h"
#include <linux/sockios.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#define OPEN LIST("ok.test", "127.0.0.1")
#define ALLOW(rules_, ...) \
    set_network(current_sandbox(), (struct kiln_network_options){.rules.allow = (rules_), __VA_ARGS__})
#define PYTHON(...) \
    START(NULL, .argv = LIST("python3", "-uc", formatted(__VA_ARGS__)), .flags = KILN_JOB_INPUT)

/* tell() prints what an attempt comes to. */
#define PRELUDE                                                                       \
    "import errno, socket\n"                                                          \
    "def dial(port, host='ok.test'): return socket.create_connection((host, port))\n" \
    "def ask(s): s.sendall(b'hi'); return s.recv(9).decode()\n"                       \
    "def tell(attempt):\n"                                                            \
    "    try: print(attempt())\n"                                                     \
    "    except socket.gaierror: print('unknown')\n"                                  \
    "    except OSError as e: print(errno.errorcode[e.errno])\n"

static uint16_t echo_port;
static atomic_uint visits, resets;
static char told[64 * KIB]; /* a line for each report */
static struct kiln_connection latest;
static uint64_t counts[KILN_UNREACHABLE + 1], unreported;

static void echo(int fd) {
    char piece[64 * KIB];
    ssize_t len;
    visits++;
    while ((len = read(fd, piece, sizeof piece)) > 0)
        if (send(fd, piece, (size_t)len, MSG_NOSIGNAL) != len) break;
    resets += len != 0;
}

static void on_connection(kiln_sandbox *sandbox, const struct kiln_connection *connection, void *data) {
    (void)sandbox, (void)data;
    size_t len = strlen(told);
    latest = *connection;
    counts[connection->passage]++;
    unreported += connection->unreported;
    if (connection->error)
        snprintf(told + len, sizeof told - len, "%s [%s]\n", connection->error->message, connection->rule);
}

static void set_network(kiln_sandbox *sandbox, struct kiln_network_options options) {
    options.size = sizeof options;
    options.resolver = loopback_resolver();
    options.on_connection = on_connection;
    told[0] = '\0';
    unreported = 0;
    memset(counts, 0, sizeof counts);
    assert_int_equal(kiln_network_set(sandbox, &options, NULL), 0);
}

static void assert_reaches_the_server(void) {
    assert_prints(
        START(formatted("bash -c 'exec 3<>/dev/tcp/ok.test/%u; echo hi >&3; head -n 1 <&3'", echo_port)),
        "hi\n");
}

static void what_is_off_the_list_fails_at_once_and_is_never_looked_up(void **state) {
    (void)state;
    ALLOW(LIST(formatted("ok.test:%u", echo_port), "gone.example"));
    unsigned questions = loopback_question_count, visits_before = visits;
    assert_prints(
        PYTHON(PRELUDE
               "tell(lambda: dial(80, 'other.test'))\n"
               "tell(lambda: dial(80, '203.0.113.7'))\n"
               "tell(lambda: dial(80, '2001:db8::7'))\n"
               "tell(lambda: dial(80, '198.19.9.9'))\n"
               "tell(lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b'', ('203.0.113.7', 123)))"),
        "unknown\nECONNREFUSED\nECONNREFUSED\nECONNREFUSED\nENETUNREACH\n");
    assert_int_equal(loopback_question_count, questions);
    assert_prints(
        PYTHON(PRELUDE "tell(lambda: dial(1))\ntell(lambda: dial(%u))\ntell(lambda: dial(1, 'gone.example'))",
               echo_port),
        "ECONNREFUSED\nECONNREFUSED\nunknown\n");
    assert_int_equal(visits, visits_before);
    assert_contains(told, "other.test is not allowed [other.test]\n");
    assert_contains(told, "[2001:db8::7]:80 is not allowed [[2001:db8::7]:80]\n");
    assert_contains(told, "ok.test:1 is not allowed [ok.test:1]\n");
    assert_contains(told, formatted("leads to 127.0.0.1, which is loopback [127.0.0.1:%u]\n", echo_port));
    assert_contains(told, "there is no host named gone.example []\n");
}

static void bytes_pass_whole_both_ways_and_each_way_ends_by_itself(void **state) {
    (void)state;
    ALLOW(OPEN);
    assert_prints(PYTHON(PRELUDE "import os, threading, time\n"
                                 "own = socket.create_server(('', %1$u))\n" /* must not take the connection */
                                 "s, sent = dial(%1$u), b'\\0' + os.urandom(20_000_000 - 1)\n"
                                 "threading.Thread(target=lambda: (s.sendall(sent), s.shutdown(1))).start()\n"
                                 "time.sleep(1)\n"
                                 "print(s.makefile('rb').read() == sent)\n"
                                 "tell(lambda: dial(1))",
                         echo_port),
                  "True\nECONNREFUSED\n");
    assert_int_equal(counts[KILN_DISCONNECTED], 1);
    assert_contains(told, "connect to ok.test:1: Connection refused");
    assert_reaches_the_server();
    WAIT_UNTIL(counts[KILN_DISCONNECTED] == 2);
    assert_true(latest.sent_bytes == 3 && latest.received_bytes == 3 && latest.port == echo_port);
}

static void any_name_server_is_the_hosts(void **state) {
    (void)state;
    ALLOW(OPEN);
    assert_prints(START("node -e \"const r = new dns.promises.Resolver(); r.setServers(['203.0.113.53']);"
                        "r.resolve4('OK.test').then(([a]) => console.log(a.slice(0, 7)))\""),
                  "198.18.\n");
}

static void answer_and_reset(int fd) {
    char byte;
    if (read(fd, &byte, 1) == 1 && write(fd, "why", 3) == 3)
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
}

static void a_reset_from_either_side_is_not_taken_for_an_end(void **state) {
    (void)state;
    ALLOW(OPEN);
    unsigned resets_before = resets;
    assert_prints(PYTHON(PRELUDE
                         "s = dial(%u); tell(lambda: ask(s)); tell(lambda: s.recv(1))\n"
                         "s = dial(%u); ask(s); s.setsockopt(1, socket.SO_LINGER, bytes([1] + 7 * [0]))",
                         loopback_serve(answer_and_reset), echo_port),
                  "why\nECONNRESET\n");
    WAIT_UNTIL(resets > resets_before);
}

static void flood_and_reset(int fd) {
    static const char zeros[400 * KIB];
    if (write(fd, zeros, sizeof zeros) < 0) return;
    for (int unsent = 1; unsent && ioctl(fd, SIOCOUTQ, &unsent) == 0;) usleep(1000);
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
}

static void a_program_that_leaves_a_reset_connection_unread_leaves_no_tunnel(void **state) {
    (void)state;
    ALLOW(OPEN);
    struct run *run = START(formatted("count() { ls /proc/1/fd | wc -l; }; before=$(count)\n"
                                      "bash -c 'exec 3</dev/tcp/ok.test/%u; read; sleep 0.5'\n"
                                      "until [ $(count) -le $before ]; do sleep 0.1; done",
                                      loopback_serve(flood_and_reset)),
                            .user = "root", .flags = KILN_JOB_INPUT);
    WAIT_UNTIL(counts[KILN_DISCONNECTED]);
    type(run, "\n");
    assert_succeeds(run);
}

static void new_rules_close_the_connections_that_they_forbid_and_no_others(void **state) {
    (void)state;
    ALLOW(LIST("*.test", "127.0.0.1"));
    struct run *run =
        PYTHON(PRELUDE "a, b = dial(%1$u), dial(%1$u, 'b.test'); print(ask(a), ask(b))\n"
                       "tell(lambda: b.recv(1)); tell(lambda: ask(a)); tell(lambda: dial(%1$u, 'b.test'))",
               echo_port);
    wait_for_output(run, "hi hi\n");
    struct kiln_network_options bad = {sizeof bad, .rules.allow = LIST("b.test", "no good")};
    assert_refused(kiln_network_set(current_sandbox(), &bad, &err), EINVAL);
    ALLOW(OPEN);
    assert_prints(run, "hi hi\nECONNRESET\nhi\nunknown\n");
}

static void another_host_in_a_later_request_never_reaches_the_server(void **state) {
    (void)state;
    ALLOW(OPEN);
    assert_prints(PYTHON(PRELUDE
                         "s = dial(%u); f = s.makefile('rb')\n"
                         "for host in b'ok.test', b'no.test':\n"
                         "    s.sendall(request := b'GET / HTTP/1.1\\r\\nHost: ' + host + b'\\r\\n\\r\\n')\n"
                         "    tell(lambda: f.read(len(request)) == request)",
                         echo_port),
                  "True\nECONNRESET\n");
    assert_contains(told, "gave \"no.test\" as its Host");
}

static void the_most_connections_work_at_once_and_one_more_is_refused(void **state) {
    (void)state;
    ALLOW(OPEN, .max_connections = 768);
    size_t descriptors = count_descriptors();
    unsigned earlier_visits = visits;
    assert_prints(PYTHON(PRELUDE "server = socket.gethostbyname('ok.test'), %u\n"
                                 "all = [socket.socket() for _ in range(768)]\n"
                                 "for s in all: s.setblocking(False); s.connect_ex(server)\n"
                                 "for s in all: s.setblocking(True)\n"
                                 "print({ask(s) for s in all}); tell(lambda: dial(server[1]))",
                         echo_port),
                  "{'hi'}\nECONNREFUSED\n");
    assert_contains(told, "limit of 768 open connections");
    assert_int_equal(visits - earlier_visits, 768); /* also if a slow guest sent first packets again */
    WAIT_UNTIL(counts[KILN_DISCONNECTED] == 768 && count_descriptors() <= descriptors);
}

static void a_flood_of_refusals_is_counted_and_not_all_reported(void **state) {
    (void)state;
    ALLOW(NULL);
    assert_succeeds(
        PYTHON("import socket\nfor _ in range(1500): socket.socket().connect_ex(('203.0.113.7', 1))"));
    wait_ms(200);
    assert_succeeds(START("! getent ahostsv4 a.test"));
    assert_in_range(counts[KILN_REFUSED], 1, 1400);
    assert_in_range(counts[KILN_REFUSED] + unreported, 1501, 1502);
}

static void traffic_stops_at_its_limit(void **state) {
    (void)state;
    BOOT();
    ALLOW(OPEN, .max_bytes = 8);
    assert_prints(PYTHON(PRELUDE
                         "s = dial(%1$u)\nfor _ in range(3): tell(lambda: ask(s))\ntell(lambda: dial(%1$u))",
                         echo_port),
                  "hi\nhi\nECONNRESET\nECONNREFUSED\n");
    assert_contains(told, "used up its 8 bytes");
}

/* ---- Proxies, which here play the server too ---- */

static char proxy_heard[512];

static size_t hear(int fd, size_t at, size_t len) {
    return recv(fd, proxy_heard + at, len, MSG_WAITALL) < 0 ? at : at + len;
}

static void http_proxy(int fd) {
    memset(proxy_heard, 0, sizeof proxy_heard);
    for (size_t len = 0; len < sizeof proxy_heard - 1 && !strstr(proxy_heard, "\r\n\r\n"); len++)
        hear(fd, len, 1);
    dprintf(fd, strstr(proxy_heard, ":81 ") ? "HTTP/1.1 403 Forbidden\r\n\r\n"
                                            : "HTTP/1.0 200 OK\r\nVia: x\r\n\r\nfirst");
}

static void socks_proxy(int fd) {
    size_t len = hear(fd, 0, 4);
    send(fd, "\5\2", 2, 0);
    len = hear(fd, len, 8);
    send(fd, "\1\0", 2, 0);
    hear(fd, len, 18);
    send(fd, "\5\0\0\1\0\0\0\0\0\0first", 15, 0);
}

static void a_proxy_carries_what_is_allowed_and_nothing_else(void **state) {
    (void)state;
    ALLOW(LIST("far.example", "2001:db8::7", "ok.test"),
          .proxy = formatted("http://me:p%%40ss@proxy.test:%u", loopback_serve(http_proxy)));
    assert_prints(
        PYTHON(PRELUDE
               "for to in (81, 'far.example'), (80, 'ok.test'), (80, 'far.example'), (80, '2001:db8::7'):\n"
               "    tell(lambda: dial(*to).recv(9).decode())"),
        "ECONNREFUSED\nECONNREFUSED\nfirst\nfirst\n");
    assert_string_equal(proxy_heard, "CONNECT [2001:db8::7]:80 HTTP/1.1\r\nHost: [2001:db8::7]:80\r\n"
                                     "Proxy-Authorization: Basic bWU6cEBzcw==\r\n\r\n");
    assert_contains(told, "the proxy answered \"HTTP/1.1 403 Forbidden\"");

    static const char expected[] = "\5\2\0\2\1\2me\3pwd\5\1\0\3\13far.example\0\120";
    ALLOW(LIST("*.example"), .proxy = formatted("socks5://me:pwd@127.0.0.1:%u", loopback_serve(socks_proxy)));
    unsigned questions = loopback_question_count;
    assert_succeeds(START("getent ahostsv4 new.example"));
    assert_int_equal(loopback_question_count, questions); /* behind a proxy the resolver may never answer */
    assert_prints(PYTHON(PRELUDE "print(dial(80, 'far.example').recv(9).decode())"), "first\n");
    assert_memory_equal(proxy_heard, expected, sizeof expected - 1);
}

/* ---- Ports ---- */

static struct run *serve_in_guest(const char *address, int port) {
    struct run *run = PYTHON(
        "import socket\n"
        "server = socket.create_server(('%1$s', %2$d), family=10 if ':' in '%1$s' else 2); print('up')\n"
        "while s := server.accept()[0]:\n"
        "    with s: s.sendall(s.makefile('rb').read().upper())",
        address, port);
    wait_for_output(run, "up");
    return run;
}

static struct {
    bool is_done;
    int fd, error;
} visit;

static void on_port(kiln_sandbox *sandbox, int fd, const kiln_error *error, void *data) {
    (void)sandbox, (void)data;
    visit.is_done = true;
    visit.fd = fd;
    visit.error = error ? error->code : 0;
}

static int connect_to_port(uint32_t port) {
    visit.is_done = false;
    assert_int_equal(kiln_port_connect(current_sandbox(), port, on_port, NULL, NULL), 0);
    WAIT_UNTIL(visit.is_done);
    return visit.fd;
}

static void assert_shouts_back(int owned) {
    AUTO_CLOSE int fd = owned;
    char answer[8] = "";
    assert_int_equal(write(fd, "hi", 2), 2);
    shutdown(fd, SHUT_WR);
    WAIT_UNTIL(recv(fd, answer, sizeof answer - 1, MSG_DONTWAIT) >= 0);
    assert_string_equal(answer, "HI");
    WAIT_UNTIL(recv(fd, answer, 1, MSG_DONTWAIT) == 0);
}

static int dial_loopback(uint32_t port) {
    struct sockaddr_in address = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}, {0}};
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    return connect(fd, (struct sockaddr *)&address, sizeof address) < 0 ? -1 : take_fd(&fd);
}

static void the_host_reaches_a_port_on_either_loopback_address(void **state) {
    (void)state;
    ALLOW(NULL);
    serve_in_guest("127.0.0.1", 4000);
    serve_in_guest("::1", 4001);
    assert_shouts_back(connect_to_port(4000));
    assert_shouts_back(connect_to_port(4001));
    assert_int_equal(connect_to_port(4002), -1);
    assert_int_equal(visit.error, ECONNREFUSED);
    assert_refused(kiln_port_connect(current_sandbox(), 65536, on_port, NULL, &err), EINVAL);

    kiln_forward *forward;
    assert_refused(kiln_forward_open(current_sandbox(), 4001, "localhost", &forward, &err), EINVAL);
    assert_int_equal(kiln_forward_open(current_sandbox(), 4001, NULL, &forward, NULL), 0);
    uint32_t port = kiln_forward_port(forward);
    assert_shouts_back(dial_loopback(port));
    assert_refused(kiln_forward_open(current_sandbox(), 1, formatted("127.0.0.1:%u", port), NULL, &err),
                   EADDRINUSE);
    kiln_forward_close(forward);
    assert_int_equal(dial_loopback(port), -1);
}

static void a_connection_that_waits_for_a_sandbox_hears_of_its_end(void **state) {
    (void)state;
    struct box *box = CREATE();
    visit.is_done = false;
    assert_int_equal(kiln_port_connect(box->sandbox, 80, on_port, NULL, NULL), 0);
    assert_int_equal(kiln_forward_open(box->sandbox, 80, NULL, NULL, NULL), 0);
    kiln_sandbox_kill(box->sandbox);
    assert_box_ends(box, KILN_CANCELLED, 0);
    assert_true(visit.is_done && visit.error == ESHUTDOWN);
}

static bool is_friend(kiln_sandbox *sandbox, kiln_sandbox *other, void *data) {
    return other == data && sandbox != other;
}

static void one_sandbox_reaches_another_if_a_rule_and_the_caller_agree(void **state) {
    (void)state;
    kiln_sandbox *client = current_sandbox();
    struct box *shared = rig.box, *server = BOOT();
    serve_in_guest("127.0.0.1", 4000);
    wait_for_output(
        PYTHON("import socket; server = socket.create_server(('', 4001)); print('up')\n"
               "while s := server.accept()[0]:\n"
               "    s.recv(2); s.setsockopt(1, socket.SO_LINGER, bytes([1] + 7 * [0])); s.close()"),
        "up");
    rig.box = shared;
    char script[512];
    snprintf(script, sizeof script,
             "tell(lambda: (s := dial(4000, '%s.sandbox'), s.send(b'hi'), s.shutdown(1), s.recv(9))[3])",
             kiln_sandbox_id(server->sandbox));
    set_network(client, (struct kiln_network_options){.rules.allow = LIST("*.sandbox")});
    assert_prints(PYTHON(PRELUDE "%s", script), "unknown\n");
    ALLOW(LIST("*"), .may_reach = is_friend, .data = server->sandbox);
    assert_prints(PYTHON(PRELUDE "%s", script), "unknown\n");
    ALLOW(LIST("*.sandbox:4000-4001"), .may_reach = is_friend, .data = server->sandbox);
    assert_prints(PYTHON(PRELUDE "%s", script), "b'HI'\n");
    assert_prints(PYTHON(PRELUDE "for _ in range(3): tell(lambda: ask(dial(4001, '%s.sandbox')))",
                         kiln_sandbox_id(server->sandbox)),
                  "ECONNRESET\nECONNRESET\nECONNRESET\n");
}

/* ---- Saving ---- */

static void a_save_resets_open_connections_and_new_ones_work_with_remembered_addresses(void **state) {
    (void)state;
    struct box *box = BOOT(), *copy;
    ALLOW(OPEN);
    serve_in_guest("127.0.0.1", 4000);
    struct run *run = PYTHON(PRELUDE "address = socket.gethostbyname('ok.test')\n"
                                     "for round in 1, 2, 3:\n"
                                     "    print(round, ask(s := dial(%u, address))); input()\n"
                                     "    try: print('a clean end', s.recv(1))\n"
                                     "    except ConnectionResetError: pass",
                             echo_port);
    wait_for_output(run, "1 hi\n");
    unsigned resets_before = resets;
    assert_saving_ends(box_pause(box), 0);
    WAIT_UNTIL(resets > resets_before);
    assert_int_equal(connect_to_port(4000), -1);
    assert_int_equal(visit.error, EHOSTDOWN);
    box_resume(box, 0);
    assert_shouts_back(connect_to_port(4000));
    type(run, "\n");
    wait_for_output(run, "2 hi\n");

    box_fork(box, 1, &copy);
    rig.box = box;
    assert_shouts_back(connect_to_port(4000));
    type(run, "\n");
    wait_for_output(run, "3 hi\n");
    assert_string_equal(run->out.text, "1 hi\n2 hi\n3 hi\n");

    rig.box = box_ready(copy);
    assert_succeeds(START("! getent ahostsv4 ok.test"));
    ALLOW(OPEN);
    assert_reaches_the_server();
    assert_shouts_back(connect_to_port(4000));
}

static void a_connection_that_begins_with_no_broker_waits_for_the_adopter(void **state) {
    (void)state;
    struct box *box = BOOT(.flags = KILN_SANDBOX_DETACHED, .lifetime_ms = PATIENCE_MS);
    AUTO_FREE char *id = strdup(kiln_sandbox_id(box->sandbox));
    ALLOW(OPEN);
    struct run *run =
        PYTHON(PRELUDE "address = socket.gethostbyname('ok.test'); s = dial(%1$u); print('up')\n"
                       "tell(lambda: s.recv(1)); open('heard', 'w').write(ask(dial(%1$u, address)))",
               echo_port);
    wait_for_output(run, "up");
    kiln_sandbox_close(box->sandbox);
    WAIT_UNTIL(!box->sandbox);
    wait_ms(500);
    ADOPT(id);
    ALLOW(OPEN);
    box_ready(rig.box);
    assert_prints(START("until [ -s heard ]; do sleep 0.1; done; cat heard"), "hi");
    kiln_sandbox_kill(rig.box->sandbox);
}

int main(int argc, char **argv) {
    (void)argc;
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    echo_port = loopback_serve(echo);
    loopback_resolver();
    const struct CMUnitTest tests[] = {
        TEST(what_is_off_the_list_fails_at_once_and_is_never_looked_up),
        TEST(bytes_pass_whole_both_ways_and_each_way_ends_by_itself),
        TEST(any_name_server_is_the_hosts),
        TEST(a_reset_from_either_side_is_not_taken_for_an_end),
        TEST(a_program_that_leaves_a_reset_connection_unread_leaves_no_tunnel),
        TEST(new_rules_close_the_connections_that_they_forbid_and_no_others),
        TEST(another_host_in_a_later_request_never_reaches_the_server),
        TEST(the_most_connections_work_at_once_and_one_more_is_refused),
        TEST(traffic_stops_at_its_limit),
        TEST(a_proxy_carries_what_is_allowed_and_nothing_else),
        TEST(the_host_reaches_a_port_on_either_loopback_address),
        TEST(a_connection_that_waits_for_a_sandbox_hears_of_its_end),
        TEST(one_sandbox_reaches_another_if_a_rule_and_the_caller_agree),
        TEST(a_flood_of_refusals_is_counted_and_not_all_reported),
        TEST(a_save_resets_open_connections_and_new_ones_work_with_remembered_addresses),
        TEST(a_connection_that_begins_with_no_broker_waits_for_the_adopter),
    };
    return RUN_TESTS(tests, argv);
}
