/* Fuzzes what reads a build's text: each input is taken as a Dockerfile, whose words are then expanded, and
 * as a .dockerignore file. */
#include "host/build/dockerfile/ignore.h"
#include "host/build/dockerfile/parse.h"
#include "host/build/dockerfile/words.h"
#include "protocol/base/cleanup.h"
#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static struct error err;

static void expand_all(const char *text, char escape) {
    json_auto_t *variables = json_pack("{ss ss}", "A", "é/b.c", "EMPTY", ""),
                *words = split_into_words(text, escape);
    struct scope scope = {variables, escape};
    assert(words);
    json_decref(document_expand(text, &scope, &err));
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        json_auto_t *expanded = word_expand(word, &scope, &err);
        if (!strpbrk(word, "$'\"\\`")) assert(strcmp(json_string_value(expanded), word) == 0);
    }
}

static void as_dockerfile(struct bytes input) {
    AUTO(dockerfile_close) struct dockerfile dockerfile;
    json_int_t last_line = 0;
    if (dockerfile_parse(&dockerfile, input, &err) < 0) return;
    for (size_t i = 0; i < json_array_size(dockerfile.instructions); i++) {
        const json_t *instruction = json_array_get(dockerfile.instructions, i);
        json_int_t line = json_integer_value(json_object_get(instruction, "line"));
        assert(line > last_line);
        last_line = line;
        expand_all(json_string_value(json_object_get(instruction, "text")), dockerfile.escape);
    }
}

/* Without exceptions, all that is in an ignored folder is ignored. */
static void as_patterns(struct bytes input) {
    AUTO(ignore_free) struct ignore ignore = {0};
    if (ignore_parse(&ignore, input, &err) < 0) return;
    bool has_folder = ignore_has(&ignore, "a/b"), has_file = ignore_has(&ignore, "a/b/c.log");
    assert(ignore.has_exceptions || !has_folder || has_file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
    as_dockerfile((struct bytes){data, len});
    as_patterns((struct bytes){data, len});
    return 0;
}
