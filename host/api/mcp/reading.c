/* The tool that reads a file: it looks at the file, fetches a part, and shows that as what it is. */
#include "host/api/mcp/files.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>
#include <string.h>

#define MAX_OFFSET 1e15

static uint64_t offset_of(const struct chore *chore) {
    return (uint64_t)chore_number(chore, "offset");
}

static const char *type_of(const struct chore *chore) {
    return offset_of(chore) ? NULL : image_type(buffer_bytes(&chore->bytes));
}

/* ---- Showing ---- */

static void show_image(struct chore *chore) {
    if (chore->bytes.len <= MAX_IMAGE_BYTES) {
        answer_add_image(&chore->answer, type_of(chore), buffer_bytes(&chore->bytes));
        answer_note(&chore->answer, "%s is an image of %zu bytes", chore->path, chore->bytes.len);
        return;
    }
    answer_fail(&chore->answer,
                "%s is an image of more than %llu KiB, which is too large to show. Make a smaller copy with "
                "execute_code, such as by Pillow's Image.thumbnail, and read that",
                chore->path, MAX_IMAGE_BYTES / KIB);
}

static void refuse_binary(struct chore *chore, struct bytes part, const char *size) {
    bool is_utf16 =
        part.len >= 2 && (memcmp(part.data, "\xff\xfe", 2) == 0 || memcmp(part.data, "\xfe\xff", 2) == 0);
    if (is_utf16)
        answer_fail(&chore->answer, "%s is text in UTF-16; read it with run_command: iconv -f UTF-16 FILE",
                    chore->path);
    else
        answer_fail(
            &chore->answer,
            "%s is a binary file%s, and neither text nor a PNG, JPEG, GIF or WebP image. Open it with "
            "execute_code, or see its bytes with run_command: od -c FILE | head",
            chore->path, size);
}

static void show_text(struct chore *chore) {
    struct answer *answer = &chore->answer;
    struct bytes part = buffer_bytes(&chore->bytes);
    bool has_more = part.len > MAX_OUTPUT_BYTES;
    if (has_more) part = trim_cut_end((struct bytes){part.data, MAX_OUTPUT_BYTES});
    uint64_t start = offset_of(chore), end = start + part.len;
    char size[48] = "";
    if (chore->size_bytes) snprintf(size, sizeof size, " of %" PRIu64 " bytes", chore->size_bytes);

    if (part.len == 0) {
        answer_note(answer, "the file%s %s", size, start ? "ends before that offset" : "is empty");
        return;
    }
    if (memchr(part.data, '\0', part.len)) {
        refuse_binary(chore, part, size);
        return;
    }
    if (start) part = skip_broken_character(part);
    clip_add(&answer->parts[ANSWER_OUTPUT], part);
    json_auto_t *mended = value_of_bytes(part);
    if (json_string_length(mended) != part.len)
        answer_note(answer, "some bytes are not UTF-8, and show as \xef\xbf\xbd. The file may be in Latin-1 "
                            "or another encoding, which code that opens it has to name");
    if (has_more)
        answer_note(answer,
                    "this is a part of a file%s. For the next, call read_file with \"offset\": %" PRIu64,
                    size, end);
}

/* ---- Fetching. One byte more than can be shown tells that there is more. ---- */

static void on_output(kiln_job *job, enum kiln_output from, const void *bytes, size_t len, void *data) {
    (void)job;
    struct chore *chore = data;
    if (from == KILN_STDERR) {
        clip_add(&chore->answer.parts[ANSWER_STDERR], (struct bytes){bytes, len});
        return;
    }
    if (buffer_append(&chore->bytes, bytes, len) < 0)
        kiln_job_cancel(chore->job);
    else if (chore->bytes.len > (type_of(chore) ? MAX_IMAGE_BYTES : MAX_OUTPUT_BYTES))
        file_stop(chore);
}

static void on_fetched(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    struct chore *chore = data;
    if (file_conclude(chore, result, "read", chore->bytes.len))
        (type_of(chore) ? show_image : show_text)(chore);
    chore_finish(chore);
}

/* The library reads from the start, which would make each part of a file cost as much as all before it. */
static int read_from_offset(kiln_sandbox *sandbox, const struct kiln_file_options *file, kiln_job **job,
                            kiln_error *err) {
    const struct chore *chore = file->data;
    char first[32];
    snprintf(first, sizeof first, "+%" PRIu64, offset_of(chore) + 1);
    const struct kiln_job_options options = {
        .size = sizeof options,
        .argv = (const char *const[]){"tail", "-c", first, "--", chore->path, NULL},
        .timeout_ms = file->timeout_ms,
        .on_output = file->on_output,
        .on_done = file->on_done,
        .data = file->data,
    };
    return kiln_job_start(sandbox, &options, job, err);
}

/* ---- Looking ---- */

static void on_entry(kiln_job *job, const struct kiln_entry *entry, void *data) {
    (void)job;
    struct chore *chore = data;
    if (chore->path) return;
    chore->path = strdup(entry->path);
    chore->size_bytes = entry->type == KILN_FILE ? entry->size_bytes : 0;
    enum kiln_file_type type = OR_DEFAULT(entry->target_type, entry->type);
    if (type == KILN_FOLDER)
        answer_fail(&chore->answer, "%s is a folder; use list_files", entry->path);
    else if (type == KILN_SPECIAL)
        answer_fail(&chore->answer, "%s is a pipe, a socket or a device; use run_command", entry->path);
}

static void on_looked(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    struct chore *chore = data;
    if (file_conclude(chore, result, result->exit_code ? "read" : NULL, 0) && !chore->path)
        answer_fail(&chore->answer, "the sandbox did not describe the file; try run_command");
    if (chore->answer.is_error || chore->is_cancelled)
        chore_finish(chore);
    else
        file_start(chore, offset_of(chore) ? read_from_offset : kiln_file_read,
                   (struct kiln_file_options){.on_output = on_output, .on_done = on_fetched});
}

static void read_file(struct chore *chore) {
    file_start(chore, kiln_file_stat, (struct kiln_file_options){.on_entry = on_entry, .on_done = on_looked});
}

const struct tool tool_read_file = {
    "read_file",
    "Read a file",
    "Read a text file in the sandbox, or look at a PNG, JPEG, GIF or WebP image there. A long text comes in "
    "parts, and each says where the next begins.",
    (const struct parameter[]){
        {"path", "The file. " PATH_WORDS, .is_required = true},
        {"offset", "The byte to start at.", PARAMETER_COUNT, .most = MAX_OFFSET},
        {0},
    },
    .start = read_file,
    .only_reads = true,
};
