/* The tool that lists a folder. Its lines are gathered with a NUL after each, and sorted at the end. */
#include "host/api/mcp/files.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#define MAX_GATHERED_BYTES (256 * KIB)
#define MAX_DEPTH 32

/* The first entry lies in the folder itself, and so tells its absolute path. */
static const char *name_within(struct chore *chore, const char *path) {
    const char *slash = strrchr(path, '/');
    if (!chore->path) chore->path = strndup(path, slash ? (size_t)(slash + 1 - path) : 0);
    return chore->path && text_starts_with(path, chore->path) ? path + strlen(chore->path) : path;
}

static void on_entry(kiln_job *job, const struct kiln_entry *entry, void *data) {
    (void)job;
    struct chore *chore = data;
    const char *name = name_within(chore, entry->path);
    char raw[2 * PATH_MAX], line[2 * PATH_MAX];
    if (entry->type == KILN_FILE)
        snprintf(raw, sizeof raw, "%s  (%" PRIu64 " bytes)", name, entry->size_bytes);
    else if (entry->type == KILN_SYMLINK)
        snprintf(raw, sizeof raw, "%s -> %s", name, entry->target);
    else
        snprintf(raw, sizeof raw, "%s%s", name, entry->type == KILN_FOLDER ? "/" : "  (special)");
    text_escape(line, sizeof line, raw, strlen(raw), TEXT_ONE_LINE);
    if (buffer_append(&chore->bytes, line, strlen(line) + 1) < 0 || chore->bytes.len > MAX_GATHERED_BYTES)
        file_stop(chore);
}

static int compare_lines(const void *one, const void *other) {
    return strverscmp(*(const char *const *)one, *(const char *const *)other);
}

static void show_entries(struct chore *chore) {
    struct answer *answer = &chore->answer;
    const char *start = (const char *)buffer_bytes(&chore->bytes).data;
    size_t count = 0;
    for (size_t i = 0; start && i < chore->bytes.len; i++) count += !start[i];
    if (count == 0) {
        answer_note(answer, "the folder is empty");
        return;
    }
    AUTO_FREE const char **lines = calloc(count, sizeof *lines);
    if (!lines) {
        answer_fail(answer, "%s", NO_MEMORY.message);
        return;
    }
    for (size_t i = 0; i < count; i++, start += strlen(start) + 1) lines[i] = start;
    qsort(lines, count, sizeof *lines, compare_lines);
    for (size_t i = 0; i < count; i++) {
        clip_add_text(&answer->parts[ANSWER_OUTPUT], lines[i]);
        clip_end_line(&answer->parts[ANSWER_OUTPUT]);
    }
    answer_note(answer, "entries in %s: %s%zu", OR_DEFAULT(chore->path, ""),
                chore->has_enough ? "at least " : "", count);
    if (chore->bytes.len > MAX_OUTPUT_BYTES)
        answer_note(answer, "that is too many to show. List a folder further down, give a smaller \"depth\", "
                            "or search with run_command: find FOLDER -name PATTERN");
}

static void on_listed(kiln_job *job, const struct kiln_result *result, void *data) {
    (void)job;
    if (file_conclude(data, result, NULL, 0)) show_entries(data);
    chore_finish(data);
}

static void list_files(struct chore *chore) {
    file_start(chore, kiln_file_list,
               (struct kiln_file_options){.depth = (uint64_t)chore_number(chore, "depth"),
                                          .on_entry = on_entry,
                                          .on_done = on_listed});
}

const struct tool tool_list_files = {
    "list_files",
    "List files",
    "List a folder in the sandbox, with the size of each file. The names of folders end in /.",
    (const struct parameter[]){
        {"path", "The folder; by default the home folder. " PATH_WORDS, .kind = PARAMETER_TEXT},
        {"depth", "How many levels of folders to list.", PARAMETER_COUNT, .least = 1, .most = MAX_DEPTH,
         .fallback = 1},
        {0},
    },
    .start = list_files,
    .only_reads = true,
};
