/* Secrets reach the hosts that they are bound to and never the guest, and a lease leaves nothing behind. */
#include "tests/support/rig.h"

#include "host/broker/sandbox.h" /* only to play an older guest */
#include "host/disk/snapshot.h"
#include "host/keeper/programs.h"
#include "protocol/base/cleanup.h"
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define VALUE "sk-8c1f0e7d52b94a36a7d1-never-in-the-guest"
#define TOKEN KILN_PLACEHOLDER("TOKEN")
#define CURL "curl -sS -H \"Authorization: Bearer $TOKEN\" "
#define LEASES(...) ((const struct kiln_lease[]){__VA_ARGS__, {0}})
#define SECRETS(...) ((const struct kiln_secret[]){__VA_ARGS__, {0}})
#define HEADERS(...) ((const struct kiln_header[]){__VA_ARGS__, {0}})

/* Runs a script in which $TOKEN is the placeholder, and $PORT the server's. */
#define CLIENT(script) START(script, .env = LIST("TOKEN=" TOKEN, servers.port_setting))

static struct {
    char script[PATH_MAX], resolver[32], rule[32], port_setting[16];
    pid_t pid;
    int fd;
} servers;

/* ---- The servers, which are each test's own ---- */

static void start_servers(void) {
    int ends[2];
    char line[32] = "", *rest;
    on_host("rm -rf first site seen");
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), 0);
    struct spawn spawn = {LIST("/usr/bin/python3", "-B", servers.script), (int[]){ends[1], ends[1], 2}, 3,
                          .keeps_environment = true};
    servers.pid = program_spawn(&spawn, &(struct error){0});
    servers.fd = ends[0];
    close(ends[1]);
    for (char *at = line; at < line + sizeof line - 1 && read(servers.fd, at, 1) == 1 && *at != '\n';) at++;
    snprintf(servers.resolver, sizeof servers.resolver, "127.0.0.1:%ld", strtol(line, &rest, 10));
    long port = strtol(rest, NULL, 10);
    assert_true(port > 0);
    snprintf(servers.rule, sizeof servers.rule, "127.0.0.1:%ld", port);
    snprintf(servers.port_setting, sizeof servers.port_setting, "PORT=%ld", port);
}

static int before_test(void **state) {
    start_servers();
    return rig_before_test(state);
}

static int after_test(void **state) {
    close(servers.fd);
    return program_wait(servers.pid, "the servers", &(struct error){0}) | rig_after_test(state);
}

#define SERVED_TEST(name) cmocka_unit_test_setup_teardown(name, before_test, after_test)

/* What the server has been sent since the last call. */
static const char *seen(void) {
    return on_host("touch seen; cat seen; rm seen");
}

#define NETWORK                                                              \
    (&(struct kiln_network_options){sizeof(struct kiln_network_options),     \
                                    {.allow = LIST("*.test", servers.rule)}, \
                                    .resolver = servers.resolver})

/* The server has no certificate for other.test. */
#define BOUND(value, ...)                                                                     \
    (&(struct kiln_secrets_options){sizeof(struct kiln_secrets_options),                      \
                                    SECRETS({"TOKEN", value, LIST("ok.test", "other.test")}), \
                                    .authority = "authority.pem", __VA_ARGS__})

static struct box *equip(struct box *box, const struct kiln_secrets_options *secrets) {
    kiln_error err;
    if (kiln_network_set(box->sandbox, NETWORK, &err) < 0 ||
        (secrets && kiln_secrets_set(box->sandbox, secrets, &err) < 0))
        fail_msg("%s", err.message);
    return rig.box = box;
}

static void assert_server_gets(const char *credentials) {
    assert_prints(CLIENT(CURL "https://ok.test:$PORT/hello"), "hello\n");
    assert_string_equal(seen(), formatted("/hello %s\n", credentials));
}

/* ---- Searching what a guest has ---- */

static int always(struct error *err) {
    (void)err;
    return 0;
}

/* Its memory, its disk, its devices and the host's side of its link. */
static bool snapshot_holds(const char *name, const char *text) {
    AUTO(snapshot_close) struct snapshot snapshot = NO_SNAPSHOT;
    struct error err;
    bool is_found = false;
    assert_int_equal(snapshot_open(&snapshot, formatted("home/snapshots/%s", name), true, &err), 0);
    for (enum part part = 0; part < PART_COUNT; part++) {
        AUTO_CLOSE int fd = memfd_create("part", MFD_CLOEXEC);
        assert_int_equal(snapshot_read_part(&snapshot, part, fd, always, &err), 0);
        size_t size = (size_t)lseek(fd, 0, SEEK_END);
        char *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
        assert_ptr_not_equal(bytes, MAP_FAILED);
        for (off_t at = 0, end; (at = lseek(fd, at, SEEK_DATA)) >= 0; at = end) {
            end = lseek(fd, at, SEEK_HOLE);
            is_found |= memmem(bytes + at, (size_t)(end - at), text, strlen(text)) != NULL;
        }
        munmap(bytes, size);
    }
    return is_found;
}

/* ---- Secrets ---- */

static void test_usual_clients_send_a_secret_that_the_guest_never_has(void **state) {
    (void)state;
    struct box *box = equip(CREATE(), BOUND(VALUE));
    assert_server_gets(VALUE);
    assert_prints(
        CLIENT("python3 -c 'import os, urllib.request as r; e = os.environ; print(r.urlopen(r.Request("
               "\"https://ok.test:%(PORT)s/hello?py\" % e, None, {\"Authorization\": \"Bearer \" + "
               "e[\"TOKEN\"]})).status)'"),
        "200\n");
    assert_prints(CLIENT("node -e 'e = process.env; fetch(`https://ok.test:${e.PORT}/hello?js`, {headers: "
                         "{authorization: `Bearer ${e.TOKEN}`}}).then(r => console.log(r.status))'"),
                  "200\n");
    assert_prints(CLIENT("sudo " CURL "https://ok.test:$PORT/hello?root; sudo printenv NODE_EXTRA_CA_CERTS"),
                  "hello\n/etc/ssl/certs/kiln-sandbox.pem\n");
    assert_string_equal(seen(), "/hello?py " VALUE "\n/hello?js " VALUE "\n/hello?root " VALUE "\n");
    assert_prints(CLIENT(CURL "https://ok.test:$PORT/hello?é https://ok.test:$PORT/hello?ü"),
                  "hello\nhello\n");
    assert_string_equal(seen(), "/hello?%C3%A9 " VALUE "\n/hello?%C3%BC " VALUE "\n");

    assert_prints(
        CLIENT("git clone -q \"https://x:$TOKEN@ok.test:$PORT/repo.git\" && git -C repo log --format=%s"),
        "all is well\n");
    assert_contains(seen(), "/repo.git/HEAD x:" VALUE "\n");
    struct run *pip = CLIENT("pip index versions thing --disable-pip-version-check "
                             "--index-url \"https://x:$TOKEN@ok.test:$PORT/simple\"");
    assert_succeeds(pip);
    assert_contains(pip->out.text, "thing (1.0)");
    assert_string_equal(seen(), "/simple/thing/ x:" VALUE "\n");

    assert_saving_ends(box_snapshot(box, "searched"), 0);
    assert_true(snapshot_holds("searched", TOKEN));
    assert_false(snapshot_holds("searched", VALUE));
    assert_false(
        snapshot_holds("searched", "eDpzay04YzFmMGU3ZDUyYjk0YTM2")); /* "x:" and that, as Basic has it */
}

static void count_ready(kiln_pool *pool, const struct kiln_pool_status *status, void *data) {
    (void)pool;
    *(uint64_t *)data = status->ready;
}

static void test_from_a_pool_only_a_bound_and_verified_host_gets_the_value(void **state) {
    (void)state;
    kiln_pool *pool;
    static uint64_t ready;
    struct kiln_pool_options options = {sizeof options, .minimum = 1, .on_change = count_ready,
                                        .data = &ready};
    assert_int_equal(kiln_pool_open(rig.broker, &options, &pool, NULL), 0);
    WAIT_UNTIL(ready);
    equip(CREATE(), BOUND(VALUE));
    kiln_pool_close(pool);
    assert_server_gets(VALUE);

    assert_prints(CLIENT(CURL "-k https://unbound.test:$PORT/hello"), "hello\n");
    assert_string_equal(seen(), "/hello " TOKEN "\n");

    struct run *mismatch = CLIENT(CURL "-w '%{http_code}' https://other.test:$PORT/hello");
    assert_succeeds(mismatch);
    assert_contains(mismatch->out.text, "kiln: the certificate of other.test was refused: hostname mismatch");
    assert_contains(mismatch->out.text, "\n502");
    assert_prints(
        CLIENT(CURL "-o /dev/null -w '%{http_code}' -H 'Host: unbound.test' https://ok.test:$PORT/"), "421");
    assert_prints(CLIENT(CURL "-o /dev/null -w '%{http_code}' http://ok.test:$PORT/"), "403");
    assert_string_equal(seen(), "");
}

static void test_secrets_change_while_the_sandbox_runs(void **state) {
    (void)state;
    struct box *box = equip(BOOT(), NULL);
    struct run *early =
        START("node -e 'tls.createSecureContext(); console.log(0); process.stdin.on(`data`, () => "
              "https.get(`https://ok.test:${process.env.PORT}/hello`, r => r.pipe(process.stdout)))'",
              .flags = KILN_JOB_INPUT, .env = LIST(servers.port_setting));
    wait_for_output(early, "0\n");
    equip(box, BOUND("first"));
    assert_server_gets("first");
    assert_prints(fed(early, "\n", 1), "0\nhello\n");
    assert_string_equal(seen(), "/hello none\n");

    equip(box, BOUND("second", .headers = HEADERS({"ok.test", "Authorization", "Bearer set-" TOKEN})));
    assert_refused(kiln_secrets_set(box->sandbox, BOUND("third\n"), &err), EINVAL);
    assert_server_gets("set-second");

    /* More than the notary's socket takes at once. */
    static char long_value[60 * KIB];
    struct kiln_header many[41] = {{"ok.test", "Authorization", "Bearer set-" TOKEN}};
    memset(long_value, 'x', sizeof long_value - 1);
    for (size_t i = 1; i < COUNT_OF(many) - 1; i++) many[i] = (struct kiln_header){"a.test", "X", long_value};
    equip(box, BOUND("second", .headers = many));
    assert_server_gets("set-second");

    /* A notary that has died is replaced. */
    size_t processes = count_descendants();
    pid_t notary = (pid_t)strtol(on_host(formatted("pgrep -P %d -x kiln-notary", getpid())), NULL, 10);
    assert_true(notary > 1 && kill(notary, SIGKILL) == 0);
    WAIT_UNTIL(count_descendants() < processes);
    assert_server_gets("set-second");

    assert_int_equal(kiln_secrets_set(box->sandbox, NULL, NULL), 0);
    WAIT_UNTIL(count_descendants() < processes);
    assert_prints(CLIENT(CURL "-k https://ok.test:$PORT/hello"), "hello\n");
    assert_string_equal(seen(), "/hello " TOKEN "\n");
}

static void test_a_pause_keeps_the_secrets_and_a_copy_has_only_its_own(void **state) {
    (void)state;
    struct box *box = equip(BOOT(), BOUND(VALUE)), *copy;
    assert_saving_ends(box_pause(box), 0);
    assert_saving_ends(box_resume(box, 0), 0);
    assert_server_gets(VALUE);

    box_fork(box, 1, &copy);
    equip(copy, NULL);
    assert_prints(CLIENT(CURL "-k https://ok.test:$PORT/hello"), "hello\n");
    assert_string_equal(seen(), "/hello " TOKEN "\n");
    equip(copy, BOUND("the-copys"));
    assert_server_gets("the-copys");
    assert_prints(START("grep -c 'kiln sandbox authority' $SSL_CERT_FILE"), "1\n");
}

static void test_a_program_still_trusts_its_sandbox_after_an_adoption(void **state) {
    (void)state;
    struct box *box = equip(CREATE(.flags = KILN_SANDBOX_DETACHED, .lifetime_ms = 5 * PATIENCE_MS),
                            BOUND("before", .seed = "kept by the caller"));
    const char *id = formatted("%s", kiln_sandbox_id(box->sandbox));
    assert_succeeds(START("cp $NODE_EXTRA_CA_CERTS loaded.pem"));
    kiln_sandbox_close(box->sandbox);
    WAIT_UNTIL(!box->sandbox);

    box_ready(equip(ADOPT(id), BOUND("after", .seed = "kept by the caller")));
    assert_prints(CLIENT(CURL "--capath /none --cacert loaded.pem https://ok.test:$PORT/hello"), "hello\n");
    assert_string_equal(seen(), "/hello after\n");
}

static void test_a_template_has_no_authority_and_a_full_disk_fails_one_command(void **state) {
    (void)state;
    /* No other test has this size, so the first sandbox makes the template. */
    equip(CREATE(.disk_bytes = 72 * MIB), BOUND(VALUE));
    assert_server_gets(VALUE);
    struct box *box = BOOT(.disk_bytes = 72 * MIB);
    assert_string_equal(kiln_sandbox_origin(box->sandbox), "template");
    assert_prints(START("grep -c 'kiln sandbox' /etc/ssl/certs/ca-certificates.crt; true"), "0\n");

    RUN("head -c 100M /dev/zero >/filler", .user = "root");
    equip(box, BOUND(VALUE));
    struct run *refused = START("true");
    assert_fails(refused, ENOSPC);
    assert_contains(refused->error.message, "make the guest trust the authority");
    assert_succeeds(START("rm /filler", .user = "root"));
    assert_server_gets(VALUE);
}

static void on_cell_output(kiln_cell *cell, enum kiln_output from, const char *text, size_t len, void *data) {
    (void)cell, (void)from;
    assert_int_equal(buffer_append(data, text, len), 0);
}

static void test_the_warm_interpreter_trusts_the_authority(void **state) {
    (void)state;
    static const char code[] = "import certifi, os, requests\n"
                               "url = 'https://ok.test:%(PORT)s/hello' % os.environ\n"
                               "for verify in True, certifi.where():\n"
                               "    requests.get(url, auth=('x', '" TOKEN "'), verify=verify)\n"
                               "print(os.environ['REQUESTS_CA_BUNDLE'], end='')";
    AUTO(buffer_free) struct buffer out = {0};
    struct kiln_sandbox_options options = {sizeof options, .image = "code-interpreter"};
    struct kiln_cell_options cell = {sizeof cell, .code = code, .env = LIST(servers.port_setting),
                                     .on_output = on_cell_output, .data = &out};
    const struct kiln_cell_result *result;
    kiln_sync *sync;
    if (access(formatted("%s/code-interpreter", getenv("KILN_IMAGES")), F_OK) < 0) {
        print_message("the image code-interpreter has not been built\n");
        skip();
    }
    assert_int_equal(kiln_sync_open(NULL, &options, &sync, NULL), 0);
    assert_int_equal(kiln_sync_network(sync, NETWORK, NULL), 0);
    assert_int_equal(kiln_sync_secrets(sync, BOUND(VALUE), NULL), 0);
    assert_int_equal(kiln_sync_cell(sync, &cell, &result, NULL), 0);
    const char *traceback = formatted("%.900s", OR_DEFAULT(result->value, ""));
    kiln_sync_close(sync);
    assert_string_equal(seen(), "/hello x:" VALUE "\n/hello x:" VALUE "\n");
    assert_string_equal(traceback, "");
    assert_int_equal(buffer_append(&out, "", 1), 0);
    assert_string_equal((char *)out.memory, "/etc/ssl/certs/ca-certificates.crt");
}

/* ---- Leases ---- */

static void test_a_lease_is_its_users_alone_and_ends_with_its_job(void **state) {
    (void)state;
    struct run *holder =
        START("cat $KEY_FILE $EMPTY_FILE; stat -c ' %a %U' $KEY_FILE; read _", .flags = KILN_JOB_INPUT,
              .leases = LEASES({"KEY", "two\nlines", 0}, {"EMPTY", "", 0}));
    wait_for_output(holder, "two\nlines 400 user\n");
    assert_prints(START("ls /run/kiln-leases | wc -l", .user = "root"), "2\n");
    type(holder, "\n");
    assert_succeeds(holder);

    assert_ends(START(NULL, .argv = LIST("no-such-program"), .leases = LEASES({"KEY", VALUE, 0})),
                KILN_EXITED, 127);
    struct run *cancelled = started(START("sleep 1000", .leases = LEASES({"KEY", VALUE, 0})));
    kiln_job_cancel(cancelled->job);
    assert_prints(START("ls /run/kiln-leases", .user = "root"), "");
}

static void test_a_lease_ends_at_its_time_also_for_whoever_has_it_open(void **state) {
    (void)state;
    assert_prints(
        START("exec 3<$SHORT_FILE; while [ -e $SHORT_FILE ]; do sleep 0.1; done; cat - $LONG_FILE <&3",
              .leases = LEASES({"SHORT", VALUE, SLOW(2000)}, {"LONG", "stays", 0})),
        "stays");
}

static void test_a_lease_is_in_no_snapshot_and_no_copy(void **state) {
    (void)state;
    static const char script[] = "echo $(grep -c never $KEY_FILE); read _; test ! -e $KEY_FILE";
    struct box *box = BOOT(), *copy;
    struct run *holder = START(script, .flags = KILN_JOB_INPUT, .label = "the holder's label",
                               .leases = LEASES({"KEY", VALUE, 0}));
    wait_for_output(holder, "1\n");
    assert_saving_ends(box_snapshot(box, "leased"), 0);
    assert_true(snapshot_holds("leased", "the holder's label"));
    assert_false(snapshot_holds("leased", VALUE));
    assert_succeeds(fed(holder, "\n", 1));

    started(START("sleep 1000", .leases = LEASES({"KEY", VALUE, 0})));
    box_fork(box, 1, &copy);
    rig.box = copy;
    assert_prints(START("ls /run/kiln-leases", .user = "root"), "");
}

static void test_a_lease_ends_when_its_broker_has_gone(void **state) {
    (void)state;
    struct box *box = BOOT(.flags = KILN_SANDBOX_DETACHED, .lifetime_ms = 5 * PATIENCE_MS);
    char id[SANDBOX_ID_LEN + 1];
    snprintf(id, sizeof id, "%s", kiln_sandbox_id(box->sandbox));
    started(START("sleep 1000", .leases = LEASES({"KEY", VALUE, 0})));
    kiln_sandbox_close(box->sandbox);
    WAIT_UNTIL(!box->sandbox);
    wait_ms(SLOW(8000));
    box_ready(ADOPT(id));
    assert_prints(START("ls /run/kiln-leases; pgrep -c sleep", .user = "root"), "1\n");
}

/* ---- Refusals ---- */

static void assert_set_fails(struct kiln_secrets_options options, int code, const char *words) {
    kiln_error err;
    options.size = sizeof options;
    assert_int_equal(kiln_secrets_set(current_sandbox(), &options, &err), -1);
    assert_int_equal(err.code, code);
    assert_contains(err.message, words);
    assert_null(strstr(err.message, VALUE));
}

#define ASSERT_SET_FAILS(code, words, ...) \
    assert_set_fails((struct kiln_secrets_options){__VA_ARGS__}, code, words)

static void test_bad_secrets_are_refused_without_their_values(void **state) {
    (void)state;
    ASSERT_SET_FAILS(EINVAL, "line break", .secrets = SECRETS({"A", VALUE "\r\nX: y", NULL}));
    ASSERT_SET_FAILS(EINVAL, "name", .secrets = SECRETS({"A=" VALUE, "", NULL}));
    ASSERT_SET_FAILS(EINVAL, "no value", .secrets = SECRETS({"A", NULL, NULL}));
    ASSERT_SET_FAILS(EINVAL, "twice", .secrets = SECRETS({"A", VALUE, NULL}, {"A", VALUE, NULL}));
    for (const char *const *host = LIST("", "*", "a b", "192.0.2.7", "a.test:0", "a.test/v1", "a..test");
         *host; host++)
        ASSERT_SET_FAILS(EINVAL, "not a host's name", .secrets = SECRETS({"A", VALUE, LIST(*host)}));
    ASSERT_SET_FAILS(EINVAL, "line break", .headers = HEADERS({"a.test", "X", VALUE "\n"}));
    ASSERT_SET_FAILS(EINVAL, "not well formed", .headers = HEADERS({"a.test", "X: " VALUE, ""}));
    ASSERT_SET_FAILS(EINVAL, "cannot be set", .headers = HEADERS({"a.test", "host", "b.test"}));
    ASSERT_SET_FAILS(ENOENT, "needs the secret TOKEN", .headers = HEADERS({"a.test", "X", TOKEN}));
    ASSERT_SET_FAILS(ENOENT, "none.pem", .authority = "none.pem");
    ASSERT_SET_FAILS(EINVAL, "cannot serve as an authority", .authority = ".");

    struct kiln_job_options job = {sizeof job, LIST("true"), .leases = LEASES({"../A", VALUE, 0})};
    assert_refused(kiln_job_start(current_sandbox(), &job, NULL, &err), EINVAL);
    job.leases = LEASES({"A", VALUE, 0}, {"A", VALUE, 0});
    assert_refused(kiln_job_start(current_sandbox(), &job, NULL, &err), EINVAL);
}

static void test_an_older_supervisor_is_refused_by_name(void **state) {
    (void)state;
    kiln_sandbox *sandbox = box_ready(take_shared_box())->sandbox;
    sandbox->can_lease = sandbox->can_trust = false;
    struct run *run = START("true", .leases = LEASES({"KEY", VALUE, 0}));
    assert_fails(run, ENOTSUP);
    assert_contains(run->error.message, "lacks the capability \"lease\"");

    struct kiln_secrets_options options = {sizeof options, .secrets = SECRETS({"A", VALUE, LIST("a.test")})};
    assert_int_equal(kiln_secrets_set(sandbox, &options, NULL), 0);
    assert_fails(run = START("true"), ENOTSUP);
    assert_contains(run->error.message, "lacks the capability \"trust\"");
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        SERVED_TEST(test_usual_clients_send_a_secret_that_the_guest_never_has),
        SERVED_TEST(test_from_a_pool_only_a_bound_and_verified_host_gets_the_value),
        SERVED_TEST(test_secrets_change_while_the_sandbox_runs),
        SERVED_TEST(test_a_pause_keeps_the_secrets_and_a_copy_has_only_its_own),
        SERVED_TEST(test_a_program_still_trusts_its_sandbox_after_an_adoption),
        SERVED_TEST(test_a_template_has_no_authority_and_a_full_disk_fails_one_command),
        SERVED_TEST(test_the_warm_interpreter_trusts_the_authority),
        TEST(test_a_lease_is_its_users_alone_and_ends_with_its_job),
        TEST(test_a_lease_ends_at_its_time_also_for_whoever_has_it_open),
        TEST(test_a_lease_is_in_no_snapshot_and_no_copy),
        TEST(test_a_lease_ends_when_its_broker_has_gone),
        TEST(test_bad_secrets_are_refused_without_their_values),
        TEST(test_an_older_supervisor_is_refused_by_name),
    };
    if (!realpath("tests/vm/secrets_servers.py", servers.script)) return 1;
    return RUN_TESTS(tests, argv);
}
