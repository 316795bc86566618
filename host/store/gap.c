#include "host/store/gap.h"

#include "host/store/values.h"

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
