/* A build reads words, ignore patterns and images' names as Docker does, and believes nothing of a guest. */
#include "host/build/dockerfile/ignore.h"
#include "host/build/dockerfile/parse.h"
#include "host/build/dockerfile/words.h"
#include "host/build/layer.h"
#include "host/build/oci/reference.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>

#include <cmocka.h>

#define DIGEST "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

static struct error err;

static struct bytes bytes_of(const char *text) {
    return (struct bytes){(const uint8_t *)text, strlen(text)};
}

static void words_expand_as_in_a_shell(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"$A/${A}x$UNSET", "a.b.c/a.b.cx"},
        {"'$A'\"$A 'q' \\\" \\n\"\\$A", "$Aa.b.c 'q' \" \\n$A"},
        {"${EMPTY:-d},${EMPTY-d},${UNSET-${A}}", "d,,a.b.c"},
        {"${EMPTY:+d},${EMPTY+d},${UNSET+d}", ",d,"},
        {"${A#*.},${A##*.},${A%.*},${A%%.*},${A#x}", "b.c,c,a.b,a,a.b.c"},
        {"5$ $-", "5$ $-"},
    };
    json_auto_t *variables = json_pack("{ss ss}", "A", "a.b.c", "EMPTY", "");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_auto_t *word = word_expand(cases[i][0], &(struct scope){variables, '\\'}, &err);
        assert_string_equal(OR_DEFAULT(json_string_value(word), err.message), cases[i][1]);
    }
    assert_null(word_expand("${A/a/b}", &(struct scope){variables, '\\'}, &err));
    assert_non_null(strstr(err.message, "${A/a/b}"));
}

static void what_only_looks_like_a_here_document_takes_no_lines(void **state) {
    (void)state;
    const char *text =
        "RUN echo $((1 << n)) $(( 1 << 2 )) \"<<A\" '<<A' <<<word\nENV B=<<A\nRUN [\"a\", \"<<A\"]\n";
    AUTO(dockerfile_close) struct dockerfile dockerfile;
    assert_int_equal(dockerfile_parse(&dockerfile, bytes_of(text), &err), 0);
    assert_int_equal(json_array_size(dockerfile.instructions), 3);
}

static void ignore_patterns_start_at_the_root_and_the_last_decides(void **state) {
    (void)state;
    static const struct {
        const char *patterns, *path;
        bool is_ignored;
    } cases[] = {
        {"*.log", "a.log", true},
        {"*.log", "deep/a.log", false},
        {"**/*.log", "a.log", true},
        {"**/*.log", "x/y/a.log/in", true},
        {"**.log", "x/a.log", true},
        {"**.log", "x/a.logs", false},
        {"/a/", "a/b", true},
        {"./a/../b", "b", true},
        {"a", "ab", false},
        {"a/**", "a", false},
        {"a/**", "a/b/c", true},
        {"a/**/z", "a/z", true},
        {"a/**/b/z", "a/b/b/z", true},
        {"*\n!src", "src/a.c", false},
        {"*\n!src\nsrc/*.o", "src/a.o", true},
        {"#a", "#a", false},
        {"*", ".git/config", true},
        {"**", "a/b", true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO(ignore_free) struct ignore ignore = {0};
        assert_int_equal(ignore_parse(&ignore, bytes_of(cases[i].patterns), &err), 0);
        if (ignore_has(&ignore, cases[i].path) != cases[i].is_ignored)
            fail_msg("%s, %s", cases[i].patterns, cases[i].path);
    }
}

static void an_images_name_has_defaults_and_cannot_bend_a_url(void **state) {
    (void)state;
    static const char *const cases[][4] = {
        {"python", DEFAULT_REGISTRY, "library/python", "latest"},
        {"python:3.12-slim", DEFAULT_REGISTRY, "library/python", "3.12-slim"},
        {"team/app", DEFAULT_REGISTRY, "team/app", "latest"},
        {"localhost/app", "localhost", "app", "latest"},
        {"ok.test:5000/a/b_c:v1@" DIGEST, "ok.test:5000", "a/b_c", DIGEST},
    };
    static const char *const bad[] = {"",    "App",      "a:",          "a/../b",      "a?b",
                                      "a b", "ok.test/", "a@sha256:12", "me@ok.test/a"};
    struct reference reference;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(reference_parse(&reference, cases[i][0], &err), 0);
        assert_string_equal(reference.registry, cases[i][1]);
        assert_string_equal(reference.repository, cases[i][2]);
        assert_string_equal(reference.version, cases[i][3]);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(reference_parse(&reference, bad[i], &err), -1);
}

/* ---- What a guest sends ---- */

static int pour_as_guest(const void *data, struct sink *sink, struct error *fault) {
    AUTO(decoder_free) struct decoder decoder = {sink, .max_bytes = MIB};
    AUTO(buffer_free) struct buffer sent = {0};
    for (const struct record *record = data; record->type; record++)
        assert_int_equal(frame_write(&sent, &record_vocabulary, record, fault), 0);
    return decoder_feed(&decoder, buffer_bytes(&sent), fault);
}

static void packs(const char *outcome, const struct record *records) {
    AUTO_CLOSE int fd = memfd_create("layer", MFD_CLOEXEC);
    const char *words = layer_pack(fd, &(struct layer_order){.source = {pour_as_guest, records}}, &err) < 0
                            ? err.message
                            : "packed";
    if (!strstr(words, outcome)) fail_msg("'%s' lacks '%s'", words, outcome);
}

#define PACKS(outcome, ...) packs(outcome, (const struct record[]){__VA_ARGS__, {0}})
#define MEMBER(name, ...)                                      \
    {                                                          \
        RECORD_MEMBER, .member = { name, .kind = __VA_ARGS__ } \
    }
#define CONTENT(text)                                 \
    {                                                 \
        RECORD_CONTENT, .content = { bytes_of(text) } \
    }

static void a_layer_takes_nothing_from_a_guest_that_is_not_well_formed(void **state) {
    (void)state;
    PACKS("packed", MEMBER("a/b", MEMBER_FILE, .size_bytes = 2), CONTENT("xy"), MEMBER("c", MEMBER_REMOVAL));
    PACKS("has \"..\"", MEMBER("../a", MEMBER_FILE));
    PACKS("is absolute", MEMBER("/a", MEMBER_REMOVAL));
    PACKS("has no name", MEMBER(".", MEMBER_FILE));
    PACKS("through a symlink", MEMBER("a", MEMBER_SYMLINK, .target = "/"), MEMBER("a/b", MEMBER_FILE));
    PACKS("no earlier file", MEMBER("a", MEMBER_LINK, .target = "a"));
    PACKS("not well formed", MEMBER("a", 99));
    PACKS("not well formed", MEMBER("a", MEMBER_FOLDER, .size_bytes = 1));
    PACKS("not well formed", MEMBER("a", MEMBER_FILE, .size_bytes = 1), CONTENT("xy"));
    PACKS("not well formed", MEMBER("a", MEMBER_FILE, .size_bytes = 1), MEMBER("b", MEMBER_FILE));
    PACKS("over their limit", MEMBER("a", MEMBER_FILE, .size_bytes = UINT64_MAX));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(words_expand_as_in_a_shell),
        cmocka_unit_test(what_only_looks_like_a_here_document_takes_no_lines),
        cmocka_unit_test(ignore_patterns_start_at_the_root_and_the_last_decides),
        cmocka_unit_test(an_images_name_has_defaults_and_cannot_bend_a_url),
        cmocka_unit_test(a_layer_takes_nothing_from_a_guest_that_is_not_well_formed),
    };
    signal(SIGPIPE, SIG_IGN);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
