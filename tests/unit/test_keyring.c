/* Keys open what they should, from when they are made until they are revoked, and are never stored. */
#include "host/store/keyring.h"
#include "tests/support/rig.h"

#define SAMPLE "tests/unit/home-1"
#define SAMPLE_KEY(last_digit) "e2b_000000000000000000000000000000000000000" last_digit

static char home[32];
static struct keyring *keyring;

static int before_test(void **state) {
    (void)state;
    struct error err;
    return mkdtemp(strcpy(home, "/tmp/kiln-keys-XXXXXX")) ? keyring_open(home, &keyring, &err) : -1;
}

static int after_test(void **state) {
    (void)state;
    keyring_close(keyring);
    on_host(formatted("rm -r %s", home));
    return 0;
}

static const char *in_home(const char *script) {
    return on_host(formatted("sample=$PWD/" SAMPLE "; cd %s && %s", home, script));
}

static const char *saved_key(void) {
    return in_home("tr -d '\\n' < api-key");
}

static const char *holder_of(const char *secret) {
    struct api_key key;
    return keyring_find(keyring, secret, &key) ? formatted("%s of %s", key.name, key.owner) : "nobody";
}

/* These return the error's code. */
static int add(const char *name, const char *owner, char *secret) {
    struct error err;
    json_auto_t *key = keyring_add(home, name, owner, secret, &err);
    return key ? 0 : err.code;
}

static int revoke_key(const char *name) {
    struct error err;
    json_auto_t *key = keyring_revoke(home, name, &err);
    return key ? 0 : err.code;
}

static int open_again(struct error *err) {
    struct keyring *other = NULL;
    int status = keyring_open(home, &other, err);
    keyring_close(other);
    return status < 0 ? err->code : 0;
}

static void the_first_key_is_made_once_and_stays_revoked(void **state) {
    (void)state;
    struct error err;
    assert_string_equal(in_home("grep -cE '^e2b_[0-9a-f]{40}$' api-key"), "1\n");
    assert_string_equal(in_home("! grep -f api-key keys.json && stat -c %a api-key keys.json"), "600\n600\n");
    assert_int_equal(open_again(&err), 0);
    assert_string_equal(holder_of(saved_key()), "default of default");
    assert_int_equal(revoke_key("default"), 0);
    assert_int_equal(open_again(&err), 0);
    assert_string_equal(holder_of(saved_key()), "nobody");
}

static void a_first_key_that_was_cut_short_is_made_again(void **state) {
    (void)state;
    struct error err;
    char other[KEY_SECRET_BYTES + 1];
    for (int i = 0; i < 4; i++) {
        bool has_other_key = i & 1;
        in_home("rm api-key keys.json");
        if (has_other_key) assert_int_equal(add("ci", "team", other), 0);
        in_home(formatted("mkdir %s.new", i & 2 ? "keys.json" : "api-key"));
        assert_int_not_equal(open_again(&err), 0);
        in_home("rmdir ./*.new");
        assert_int_equal(open_again(&err), 0);
        assert_string_equal(holder_of(saved_key()), "default of default");
    }
}

static void a_key_that_was_saved_before_the_first_start_is_left_alone(void **state) {
    (void)state;
    struct error err;
    char secret[KEY_SECRET_BYTES + 1];
    in_home("rm api-key keys.json");
    assert_int_equal(add("ci", "team", secret), 0);
    assert_int_equal(keyring_save(home, secret, &err), 0);
    assert_int_equal(open_again(&err), 0);
    assert_string_equal(saved_key(), secret);
}

static void changes_count_at_once(void **state) {
    (void)state;
    char first[KEY_SECRET_BYTES + 1], second[KEY_SECRET_BYTES + 1];
    assert_false(keyring_has_owner(keyring, "team"));
    assert_int_equal(add("ci", "team", first), 0);
    assert_string_equal(holder_of(first), "ci of team");
    assert_true(keyring_has_owner(keyring, "team"));
    assert_int_equal(add("ci", "team", second), EEXIST);
    assert_int_equal(revoke_key("ci"), 0);
    assert_int_equal(revoke_key("ci"), ENOENT);
    assert_false(keyring_has_owner(keyring, "team"));
    assert_int_equal(add("ci", "others", second), 0);
    assert_string_equal(holder_of(first), "nobody");
    assert_string_equal(holder_of(second), "ci of others");
    assert_string_equal(holder_of(""), "nobody");
    assert_string_equal(holder_of(NULL), "nobody");
}

static void names_that_would_need_quoting_are_refused(void **state) {
    (void)state;
    char secret[KEY_SECRET_BYTES + 1];
    for (const char *const *name = LIST("", "a b", "a\n", "-a", "a/b", "é", formatted("%065d", 0)); *name;
         name++) {
        assert_int_equal(add(*name, "team", secret), EINVAL);
        assert_int_equal(add("ci", *name, secret), EINVAL);
    }
}

static void a_file_of_format_1_opens(void **state) {
    (void)state;
    in_home("cp $sample/keys.json .");
    assert_string_equal(holder_of(SAMPLE_KEY("1")), "default of default");
    assert_string_equal(holder_of(SAMPLE_KEY("2")), "nobody");
}

static void a_later_or_damaged_file_lets_nobody_in_and_is_not_replaced(void **state) {
    (void)state;
    struct error err;
    char secret[KEY_SECRET_BYTES + 1];
    in_home("sed '/format/s/1/2/' $sample/keys.json > keys.json");
    assert_string_equal(holder_of(SAMPLE_KEY("1")), "nobody");
    assert_int_equal(open_again(&err), ENOTSUP);
    assert_contains(err.message, "keys.json has format 2");

    in_home("head -n 18 $sample/keys.json > keys.json");
    assert_string_equal(holder_of(SAMPLE_KEY("1")), "nobody");
    assert_int_equal(open_again(&err), EINVAL);
    assert_contains(err.message, "keys.json, line");
    assert_int_equal(add("ci", "team", secret), EINVAL);
    assert_string_equal(in_home("wc -l < keys.json"), "18\n");
}

int main(void) {
#define KEY_TEST(name) cmocka_unit_test_setup_teardown(name, before_test, after_test)
    const struct CMUnitTest tests[] = {
        KEY_TEST(the_first_key_is_made_once_and_stays_revoked),
        KEY_TEST(a_first_key_that_was_cut_short_is_made_again),
        KEY_TEST(a_key_that_was_saved_before_the_first_start_is_left_alone),
        KEY_TEST(changes_count_at_once),
        KEY_TEST(names_that_would_need_quoting_are_refused),
        KEY_TEST(a_file_of_format_1_opens),
        KEY_TEST(a_later_or_damaged_file_lets_nobody_in_and_is_not_replaced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
