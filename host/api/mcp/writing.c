/* The tool that writes a file. */
#include "host/api/mcp/files.h"
#include "host/http/encoding.h"
#include "protocol/base/cleanup.h"
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

/* base64(1) breaks its output into lines. */
static int decode_lines(struct buffer *out, const json_t *content) {
    if (!plain_text(content)) return -1;
    AUTO_FREE char *joined = strdup(plain_text(content));
    if (!joined) return -1;
    char *end = joined;
    for (const char *at = joined; *at; at++)
        if (!isspace((unsigned char)*at)) *end++ = *at;
    *end = '\0';
    return base64_decode(out, joined);
}

static int take_content(struct chore *chore, struct error *err) {
    const json_t *content = json_object_get(chore->arguments, "content");
    size_t len = json_string_length(content);
    if (strcmp(chore_text(chore, "encoding"), "base64") != 0)
        return len && buffer_append(&chore->bytes, json_string_value(content), len) < 0 ? error_no_memory(err)
                                                                                        : 0;
    if (decode_lines(&chore->bytes, content) == 0) return 0;
    error_format(err, EINVAL, "\"content\" is not base64, so nothing was written");
    return error_remedy(err, "for text, leave \"encoding\" out");
}

static void feed(kiln_job *job, void *data) {
    struct buffer *rest = &((struct chore *)data)->bytes;
    if (rest->len) buffer_consume(rest, kiln_job_write(job, buffer_bytes(rest).data, rest->len));
    if (rest->len == 0) kiln_job_close_input(job);
}

static void on_entry(kiln_job *job, const struct kiln_entry *entry, void *data) {
    (void)job;
    struct chore *chore = data;
    if (!chore->path) chore->path = strdup(entry->path);
}

static void on_written(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    struct chore *chore = data;
    if (file_conclude(chore, result, "write", chore->size_bytes - chore->bytes.len))
        answer_note(&chore->answer, "wrote %" PRIu64 " bytes to %s", chore->size_bytes,
                    OR_DEFAULT(chore->path, chore_text(chore, "path")));
    chore_finish(chore);
}

static void write_file(struct chore *chore) {
    const struct kiln_file_options options = {
        .on_writable = feed, .on_entry = on_entry, .on_done = on_written};
    struct error err;
    if (take_content(chore, &err) < 0) {
        chore_fail(chore, &err);
        return;
    }
    chore->size_bytes = chore->bytes.len;
    if (file_start(chore, kiln_file_write, options)) feed(chore->job, chore);
}

const struct tool tool_write_file = {
    "write_file",
    "Write a file",
    "Write a file in the sandbox, replacing any that is there. Missing folders are made.",
    (const struct parameter[]){
        {"path", "The file. " PATH_WORDS, .is_required = true},
        {"content", "All that the file is to hold.", PARAMETER_CONTENT, .is_required = true},
        {"encoding", "Use base64 for content that is not text.",
         .choices = (const char *const[]){"utf-8", "base64", NULL}},
        {0},
    },
    .start = write_file,
};
