#include "host/store/gap.h"

#include "host/disk/document.h"
#include "host/store/home_file.h"
#include "host/store/values.h"

#define FORMAT 1

void gap_widen(struct gap *gap, const struct error *cause) {
    if (gap->count++ > 0) return;
    gap->since_ms = time_now_ms();
    gap->cause = *cause;
}

void gap_write(const struct gap *gap, struct database *database) {
    json_auto_t *detail = json_pack("{so so}", "left_out", value_of_count(gap->count), "cause",
                                    value_of_text(gap->cause.message));
    AUTO_FREE char *text = json_dumps(detail, JSON_COMPACT);
    if (!text) database_fail(database, &NO_MEMORY);
    database_run(database,
                 "INSERT INTO events (time_ms, ended_ms, is_span, is_guests_word, kind, job, text, detail) "
                 "VALUES (?1, max(?1, ?2), 0, 0, 'gap', 0, 'writes to the database were lost: ' || ?3, ?4)",
                 SQL_ARGUMENTS(SQL_NUMBER(gap->since_ms), SQL_NUMBER(time_now_ms()), SQL_NUMBER(gap->count),
                               SQL_TEXT(text)));
}

/* A failure is not reported: there is nobody left to tell. */
void gap_leave(const struct gap *gap, const char *home) {
    if (gap->count == 0) return;
    json_auto_t *document =
        json_pack("{si so sI so}", "format", FORMAT, "left_out", value_of_count(gap->count), "since_ms",
                  (json_int_t)gap->since_ms, "cause", value_of_text(gap->cause.message));
    AUTO_FREE char *text = json_dumps(document, 0);
    struct error ignored;
    if (text) home_file_replace(home, AUDIT_GAP_FILE, text, &ignored);
}

void gap_inherit(struct gap *gap, const char *home) {
    char path[PATH_MAX];
    struct error ignored;
    json_auto_t *document = NULL;
    json_int_t count, since_ms;
    const char *cause;
    if (home_file_path(path, home, AUDIT_GAP_FILE, &ignored) < 0 ||
        document_load(&document, path, FORMAT, &ignored) < 0 ||
        json_unpack(document, "{sI sI ss}", "left_out", &count, "since_ms", &since_ms, "cause", &cause) < 0 ||
        unlink(path) < 0)
        return;
    *gap = (struct gap){.count = (uint64_t)count, .since_ms = since_ms};
    error_format(&gap->cause, EIO, "%s", cause);
}
