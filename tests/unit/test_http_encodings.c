/* Multipart forms, base64 and percent escapes give back what was put in, and refuse the rest. */
#include "host/http/encoding.h"
#include "host/http/multipart.h"

#include "tests/support/http_rig.h"
#include <openssl/evp.h>

#define FORM "multipart/form-data; boundary=edge"
#define PART "--edge\r\nContent-Disposition: form-data; "

static const char *text_of(struct buffer *buffer) {
    buffer_append(buffer, "", 1);
    return (const char *)buffer->memory;
}

/* ---- Multipart. ---- */

static void note(FILE *story, const struct multipart_event *event) {
    if (event->kind == MULTIPART_PART)
        fprintf(story, "<%s|%s>", event->name, OR_DEFAULT(event->filename, "none"));
    if (event->kind == MULTIPART_BYTES)
        assert_int_equal(fwrite(event->bytes.data, event->bytes.len, 1, story), 1);
    if (event->kind == MULTIPART_PART_END) fputs("</>", story);
    if (event->kind == MULTIPART_END) fputs("END", story);
}

/* Each piece is a block of its own, so that a read past it is caught. */
static char *split(const char *type, const char *body, size_t first_len, size_t later_len) {
    struct error err;
    struct multipart *multipart = multipart_open(type, &err);
    if (!multipart) return strdup(err.message);
    char *text;
    size_t text_len;
    FILE *story = open_memstream(&text, &text_len);
    int result = 0;
    for (size_t len = first_len; *body && result == 0; body += len, len = later_len) {
        len = strnlen(body, len);
        AUTO_FREE uint8_t *piece = memcpy(malloc(len), body, len);
        struct multipart_event event;
        for (struct bytes input = {piece, len}; input.len && result == 0; note(story, &event))
            result = multipart_next(multipart, &input, &event, &err);
    }
    if (result < 0) fputs(strchrnul(err.message, ':'), story);
    fclose(story);
    multipart_free(multipart);
    return text;
}

static void expect_split(const char *type, const char *body, const char *story) {
    for (size_t len = 1; len <= strlen(body); len += 1 + len / 512 * 4096) {
        AUTO_FREE char *in_two = split(type, body, len, SIZE_MAX);
        AUTO_FREE char *in_many = split(type, body, len, len);
        assert_string_equal(in_two, story);
        assert_string_equal(in_many, story);
    }
}

static void a_form_is_the_same_wherever_it_is_split(void **state) {
    (void)state;
    expect_split(FORM,
                 "a preamble\r\n" PART "name=\"file\"; filename=\"/a b\"\r\nContent-Type: text/plain\r\n\r\n"
                 "\r\r\n-\r\n--edg\r\n--edgy--edge\n--edge\r\r\n" PART "name=empty\r\n\r\n\r\n"
                 "--edge \t\r\nX: y\r\ncontent-disposition:form-data;FILENAME=\"\";Name=\"a;b\"\r\n\r\nx\r\n"
                 "--edge--\r\nan epilogue\r\n" PART,
                 "<file|/a b>\r\r\n-\r\n--edg\r\n--edgy--edge\n--edge\r</><empty|none></><a;b|>x</>END");
    expect_split("Multipart/Form-Data; charset=utf-8; BOUNDARY=\"a b\"", "--a b--", "END");
}

static void content_made_of_near_boundaries_is_kept_whole(void **state) {
    (void)state;
    const char *scraps[] = {"\r", "\n", "-", "\r\n", "\r\n--", "\r\n--edg", "x"};
    unsigned short random[3] = {1};
    for (int round = 0; round < 50; round++) {
        char content[128] = "", *end = content, body[256], story[256];
        for (int i = 0; i < 12; i++) end = stpcpy(end, scraps[nrand48(random) % COUNT_OF(scraps)]);
        snprintf(body, sizeof body, PART "name=a\r\n\r\n%s\r\n--edge--", content);
        snprintf(story, sizeof story, "<a|none>%s</>END", content);
        expect_split(FORM, body, story);
    }
}

static void file_names_are_read_as_python_and_javascript_write_them(void **state) {
    (void)state;
    const char *names[][2] = {{"a%22b%0D%0Ac", "a\"b\r\nc"},
                              {"a\\\\b", "a\\b"},
                              {"a\\b\\", "a\\b\\"},
                              {"a\\\"b", "a\"b"},
                              {"%03d é", "%03d é"}};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char body[128], story[64];
        snprintf(body, sizeof body, PART "name=\"f\"; filename=\"%s\"\r\n\r\n", names[i][0]);
        snprintf(story, sizeof story, "<f|%s>", names[i][1]);
        expect_split(FORM, body, story);
    }
}

static void a_malformed_form_is_refused_and_a_short_one_never_ends(void **state) {
    (void)state;
    const char *no_boundary = "the Content-Type names no boundary of 1 to 200 bytes";
    expect_split(NULL, "x", no_boundary);
    expect_split("multipart/form-data; boundary=\"\"", "x", no_boundary);
    expect_split(FORM, "--edge\r\n\r\n", ": a part has no Content-Disposition");
    expect_split(FORM, PART "filename=a\r\n\r\n", ": a part has no name");
    expect_split(FORM, "--edges\r\n\r\n", ": text follows a boundary");
    expect_split(FORM, PART "name=a\r\n\r\nx\r\n--ed", "<a|none>x");
    AUTO_FREE char *long_head = NULL;
    assert_true(asprintf(&long_head, PART "name=%020000d", 0) > 0);
    expect_split(FORM, long_head, ": a part's headers are over 16 KiB");
}

/* ---- base64 and percent escapes. ---- */

static void expect_decoded(const char *text, struct bytes bytes) {
    AUTO(buffer_free) struct buffer out = {0};
    buffer_append(&out, "<", 1);
    assert_int_equal(base64_decode(&out, text), 0);
    assert_int_equal(out.len, 1 + bytes.len);
    assert_memory_equal(out.memory + 1, bytes.data, bytes.len);
}

static void base64_agrees_with_openssl_and_reads_every_form(void **state) {
    (void)state;
    for (size_t len = 0; len < 400; len++) {
        struct bytes bytes = site_noise(len);
        char text[BASE64_LEN(400) + 1];
        EVP_EncodeBlock((uint8_t *)text, bytes.data, len);
        AUTO(buffer_free) struct buffer out = {0};
        assert_int_equal(base64_encode(&out, bytes), 0);
        assert_string_equal(text_of(&out), text);
        expect_decoded(text, bytes);

        *strchrnul(text, '=') = '\0';
        for (char *at = text; (at = strpbrk(at, "+/"));) *at = *at == '+' ? '-' : '_';
        expect_decoded(text, bytes);
    }
}

static void bad_base64_is_refused_and_adds_nothing(void **state) {
    (void)state;
    const char *texts[] = {"A", "AAAAA", "AA=", "A===", "====", "AA==AAAA", "AA A", "AAA\n", "AAAé"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        AUTO(buffer_free) struct buffer out = {0};
        assert_true(base64_decode(&out, texts[i]) < 0 && errno == EINVAL && out.len == 0);
    }
}

static void every_byte_survives_percent_escapes(void **state) {
    (void)state;
    AUTO(buffer_free) struct buffer sample = {0}, out = {0};
    percent_encode(&sample, "aZ9-._~ /+%é");
    assert_string_equal(text_of(&sample), "aZ9-._~%20%2F%2B%25%C3%A9");

    char all[256];
    for (size_t i = 0; i < sizeof all; i++) all[i] = i + 1;
    percent_encode(&out, all);
    assert_int_equal(percent_decode((char *)text_of(&out), true), 0);
    assert_string_equal(out.memory, all);
}

static void a_plus_is_a_space_only_in_a_query_and_bad_escapes_are_refused(void **state) {
    (void)state;
    char path[] = "a+%2f%252F", query[] = "a+%2b", bad[][4] = {"%", "%2", "%g0", "%0g", "%00"};
    assert_int_equal(percent_decode(path, false) + percent_decode(query, true), 0);
    assert_string_equal(path, "a+/%2F");
    assert_string_equal(query, "a +");
    for (size_t i = 0; i < COUNT_OF(bad); i++) assert_int_equal(percent_decode(bad[i], false), -1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_form_is_the_same_wherever_it_is_split),
        cmocka_unit_test(content_made_of_near_boundaries_is_kept_whole),
        cmocka_unit_test(file_names_are_read_as_python_and_javascript_write_them),
        cmocka_unit_test(a_malformed_form_is_refused_and_a_short_one_never_ends),
        cmocka_unit_test(base64_agrees_with_openssl_and_reads_every_form),
        cmocka_unit_test(bad_base64_is_refused_and_adds_nothing),
        cmocka_unit_test(every_byte_survives_percent_escapes),
        cmocka_unit_test(a_plus_is_a_space_only_in_a_query_and_bad_escapes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
