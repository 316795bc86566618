/* The store keeps owners' secrets apart, grants fetch and revoke them, and masks hide their values. */
#include "host/disk/members.h"
#include "host/store/grant.h"
#include "host/store/mask.h"
#include "host/store/secret_fields.h"
#include "host/store/secrets.h"
#include "protocol/base/cleanup.h"
#include "tests/support/rig.h"
#include <fcntl.h>

static uv_loop_t loop;
static char home[32];
static struct error err;

static int before_test(void **state) {
    (void)state;
    return uv_loop_init(&loop) < 0 || !mkdtemp(strcpy(home, "/tmp/kiln-secrets-XXXXXX")) ? -1 : 0;
}

static int after_test(void **state) {
    (void)state;
    uv_run(&loop, UV_RUN_DEFAULT);
    on_host(formatted("rm -r %s", home));
    return uv_loop_close(&loop);
}

/* Takes the fields. Returns the error's code. */
static int status_of(struct secret_request request) {
    json_auto_t *fields = request.fields, *result = secrets_do(home, &request, &err);
    (void)fields;
    return result ? 0 : err.code;
}

#define AS_CLIENT(deed, owner, name, fields) \
    status_of((struct secret_request){deed, owner, name, fields, false})
#define AS_OPERATOR(deed, owner, name, fields) \
    status_of((struct secret_request){deed, owner, name, fields, true})
#define VALUE(text) json_pack("{ss}", "value", text)

static void on_ready(void *data, const struct error *failure) {
    *(struct error *)data = failure ? *failure : (struct error){0};
}

static struct grant *open_grant(const char *owner, const char *const *names) {
    struct grant *grant;
    const struct grant_options options = {home, owner, "box", names, on_ready, &err};
    assert_int_equal(grant_open(&loop, &options, &grant, &err), 0);
    err.code = -1;
    return grant;
}

static struct grant *await_grant(const char *owner, const char *const *names) {
    struct grant *grant = open_grant(owner, names);
    uv_run(&loop, UV_RUN_DEFAULT);
    return grant;
}

static void close_grant(struct grant *grant) {
    grant_close(grant, on_ready, &err);
    uv_run(&loop, UV_RUN_DEFAULT);
}

static void assert_file(const char *name, const char *expected) {
    char text[256];
    read_text_at(AT_FDCWD, formatted("%s/%s", home, name), text, sizeof text);
    assert_string_equal(text, expected);
}

static void set_commands(const char *name, const char *fetch, const char *revoke) {
    assert_int_equal(
        AS_OPERATOR(SECRET_SET, NULL, name, json_pack("{ss ss*}", "fetch", fetch, "revoke", revoke)), 0);
}

/* ---- The store ---- */

static void owners_see_only_their_own(void **state) {
    (void)state;
    const char *const owners[] = {NULL, "local", ".."};
    for (size_t i = 0; i < COUNT_OF(owners); i++) {
        assert_int_equal(AS_CLIENT(SECRET_GET, owners[i], "key", NULL), ENOENT);
        assert_int_equal(AS_CLIENT(SECRET_CREATE, owners[i], "key", VALUE(formatted("of %zu", i))), 0);
        assert_int_equal(AS_CLIENT(SECRET_CREATE, owners[i], "KEY", VALUE("again")), EEXIST);
    }
    for (size_t i = 0; i < COUNT_OF(owners); i++) {
        struct grant *grant = await_grant(owners[i], LIST("Key", "Key"));
        assert_string_equal(grant_secrets(grant)[0].value, formatted("of %zu", i));
        assert_null(grant_secrets(grant)[1].name);
        close_grant(grant);
    }
    assert_int_equal(AS_CLIENT(SECRET_LIST, "../ann", NULL, NULL), EINVAL);
}

static void only_the_operator_stores_changes_or_sees_commands(void **state) {
    (void)state;
    assert_int_equal(AS_CLIENT(SECRET_CREATE, "ann", "a", json_pack("{ss}", "fetch", "true")), EPERM);
    assert_int_equal(AS_OPERATOR(SECRET_CREATE, "ann", "a", json_pack("{ss}", "fetch", "true")), 0);
    assert_int_equal(AS_CLIENT(SECRET_UPDATE, "ann", "a", VALUE("mine")), EPERM);
    assert_int_equal(AS_CLIENT(SECRET_REMOVE, "ann", "a", NULL), EPERM);
    json_auto_t *seen = secrets_do(home, &(struct secret_request){SECRET_GET, "ann", .name = "a"}, &err);
    assert_true(json_is_null(json_object_get(seen, "fetch")));
}

static void a_random_placeholder_is_the_only_way_to_its_secret(void **state) {
    (void)state;
    json_auto_t *fields = json_pack("{ss sb}", "value", "hidden", "randomized_placeholder", true);
    json_auto_t *made =
        secrets_do(home, &(struct secret_request){SECRET_CREATE, "ann", "a", fields, false}, &err);
    assert_int_equal(AS_CLIENT(SECRET_UPDATE, "ann", text_or_null(made, "id"), VALUE("newer")), 0);
    struct grant *grant = await_grant("ann", LIST("a"));
    assert_int_equal(err.code, ENOENT);
    close_grant(grant);
    grant = await_grant("ann", LIST(secret_reference(made)));
    assert_string_equal(grant_secrets(grant)[0].value, "newer");
    close_grant(grant);
}

static void an_owner_has_room_for_so_many(void **state) {
    (void)state;
    for (int i = 0; i < SECRETS_PER_OWNER; i++)
        assert_int_equal(AS_CLIENT(SECRET_CREATE, "ann", formatted("n%d", i), VALUE("v")), 0);
    assert_int_equal(AS_CLIENT(SECRET_CREATE, "ann", "more", VALUE("v")), EDQUOT);
    assert_int_equal(AS_CLIENT(SECRET_UPDATE, "ann", "n7", VALUE("w")), 0);
}

/* ---- Grants ---- */

static void a_header_goes_to_each_host_with_the_placeholder(void **state) {
    (void)state;
    json_t *fields = json_pack("{ss s[ss] ss}", "value", "hush", "hosts", "a.test", "*.b.test:8", "header",
                               "X-Key:  k={};");
    assert_int_equal(AS_OPERATOR(SECRET_SET, NULL, "A", fields), 0);
    struct grant *grant = await_grant(NULL, LIST("A"));
    const struct kiln_header *headers = grant_headers(grant);
    assert_string_equal(formatted("%s %s %s", headers[1].host, headers[1].name, headers[1].value),
                        "*.b.test:8 X-Key k=${e2b.secrets.A};");
    assert_null(headers[2].host);
    close_grant(grant);
}

static void what_was_fetched_is_revoked_though_a_later_fetch_fails(void **state) {
    (void)state;
    set_commands("A", "printf 'for-%s\\r\\n' $KILN_SANDBOX; echo lease-7 >&3",
                 "echo $KILN_SECRET $(cat) $KILN_SECRET_HANDLE > revoked");
    set_commands("B", "echo sealed, and not for-box >&2; exit 3", "touch wrongly");
    struct grant *grant = await_grant(NULL, LIST("A", "B"));
    assert_string_equal(err.message, "the command to fetch the secret B failed: it exited with status 3");
    assert_string_equal(err.remedy, "it said: sealed, and not *******");
    close_grant(grant);
    assert_int_equal(err.code, 0);
    assert_file("revoked", "A for-box lease-7\n");
    assert_int_equal(access(formatted("%s/wrongly", home), F_OK), -1);
}

static void a_grant_closed_during_its_fetch_is_revoked_after_it(void **state) {
    (void)state;
    set_commands("A", "touch began; until [ -e closed ]; do sleep 0.01; done; echo late", "cat > revoked");
    struct grant *grant = open_grant(NULL, LIST("A"));
    while (access(formatted("%s/began", home), F_OK) < 0) uv_run(&loop, UV_RUN_NOWAIT);
    grant_close(grant, NULL, NULL);
    on_host(formatted("touch %s/closed", home));
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(err.code, -1);
    assert_file("revoked", "late");
}

static void a_command_that_floods_or_prints_nothing_fails(void **state) {
    (void)state;
    const char *const cases[][2] = {{"yes", "it printed more than"}, {"true", "the value is empty"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        set_commands("A", cases[i][0], NULL);
        struct grant *grant = await_grant(NULL, LIST("A"));
        assert_non_null(strstr(err.message, cases[i][1]));
        close_grant(grant);
    }
}

static void more_grants_than_commands_may_run_all_get_their_turn(void **state) {
    (void)state;
    set_commands("A", "echo value", "printf x >> revoked");
    struct grant *grants[40];
    for (size_t i = 0; i < COUNT_OF(grants); i++) grants[i] = open_grant(NULL, LIST("A"));
    uv_run(&loop, UV_RUN_DEFAULT);
    for (size_t i = 0; i < COUNT_OF(grants); i++) grant_close(grants[i], NULL, NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_file("revoked", "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx");
}

/* ---- Masks ---- */

/* Takes the mask. With `is_hasty`, all is flushed after each chunk. */
static void assert_stream(struct mask *mask, const char *text, size_t step, bool is_hasty,
                          const char *expected) {
    struct mask_stream stream = {0};
    AUTO(buffer_free) struct buffer out = {0};
    for (size_t at = 0, len = strlen(text); at < len; at += step) {
        mask_stream_add(&stream, mask, (struct bytes){(const uint8_t *)text + at, MIN(step, len - at)},
                        is_hasty ? &(struct buffer){0} : &out);
        struct bytes taken =
            is_hasty || at + step >= len ? mask_stream_force(&stream) : mask_stream_settled(&stream);
        buffer_append(&out, taken.data, taken.len);
        buffer_consume(&stream.held, taken.len);
    }
    buffer_append(&out, "", 1);
    assert_string_equal((const char *)out.memory, expected);
    buffer_free(&stream.held);
    mask_release(mask);
}

static struct mask *mask_of(const char *const *values, bool is_lent) {
    struct mask *mask = NULL;
    for (; *values; values++) assert_int_equal(mask_add(&mask, *values, is_lent), 0);
    return mask;
}

static void values_are_masked_wherever_chunks_end(void **state) {
    (void)state;
    static const char text[] = "aabaabaaX abab-key one\r\ntwo no it'\\''s aaba.ab",
                      masked[] = "aab****** ******** ******** no ******* aaba.ab";
    for (size_t step = 1; step < sizeof text; step++)
        for (int is_lent = 0; is_lent <= 1; is_lent++)
            assert_stream(mask_of(LIST("aabaaX", "abab", " ab-key ", "one\ntwo\n", "no", "it's"), is_lent),
                          text, step, false, masked);
}

static void a_lent_value_that_is_flushed_halfway_stays_hidden(void **state) {
    (void)state;
    assert_stream(mask_of(LIST("0123456789"), true), "<0123456789>", 6, true, "<**********>");
}

static void a_lent_value_that_is_cut_short_stays_hidden(void **state) {
    (void)state;
    struct mask *mask = mask_of(LIST("0123456789abcdefghé and more"), true);
    json_auto_t *text = json_string("0123456789abcdefg... 0123456789abcdefghè 012345"),
                *masked = mask_json(mask, text);
    assert_string_equal(json_string_value(masked), "*****************... *******************\uFFFD 012345");
    mask_release(mask);
}

static void a_guess_at_a_value_that_is_not_lent_shows_nothing(void **state) {
    (void)state;
    static const char guess[] = "0123456789abcdefghi";
    struct mask *mask = mask_of(LIST("0123456789abcdefghij"), false);
    struct mask_stream stream = {0};
    mask_stream_add(&stream, mask, (struct bytes){(const uint8_t *)guess, strlen(guess)},
                    &(struct buffer){0});
    assert_int_equal(mask_stream_settled(&stream).len, strlen(guess));
    buffer_free(&stream.held);
    assert_stream(mask, guess, 1, true, guess);
}

int main(void) {
#define SECRETS_TEST(name) cmocka_unit_test_setup_teardown(name, before_test, after_test)
    const struct CMUnitTest tests[] = {
        SECRETS_TEST(owners_see_only_their_own),
        SECRETS_TEST(only_the_operator_stores_changes_or_sees_commands),
        SECRETS_TEST(a_random_placeholder_is_the_only_way_to_its_secret),
        SECRETS_TEST(an_owner_has_room_for_so_many),
        SECRETS_TEST(a_header_goes_to_each_host_with_the_placeholder),
        SECRETS_TEST(what_was_fetched_is_revoked_though_a_later_fetch_fails),
        SECRETS_TEST(a_grant_closed_during_its_fetch_is_revoked_after_it),
        SECRETS_TEST(a_command_that_floods_or_prints_nothing_fails),
        SECRETS_TEST(more_grants_than_commands_may_run_all_get_their_turn),
        cmocka_unit_test(values_are_masked_wherever_chunks_end),
        cmocka_unit_test(a_lent_value_that_is_flushed_halfway_stays_hidden),
        cmocka_unit_test(a_lent_value_that_is_cut_short_stays_hidden),
        cmocka_unit_test(a_guess_at_a_value_that_is_not_lent_shows_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
