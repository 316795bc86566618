#include "host/store/search.h"

#include "host/store/home_file.h"
#include "host/store/order.h"
#include "host/store/output.h"
#include "host/store/sieve.h"
#include "host/store/values.h"
#include <inttypes.h>

#define PAGE_BYTES (16 * MIB)
#define EXPORT_PAGE_BYTES MIB
#define QUICK_ORDER_BYTES (2 * KIB) /* since so many of them may wait */

#define COLUMNS                                                                                         \
    "id, time_ms, ended_ms, is_span, is_guests_word, kind, owner, actor, sandbox, job, stdout_bytes + " \
    "stderr_bytes, text, detail"
enum column {
    ID,
    TIME,
    ENDED,
    IS_SPAN,
    IS_GUESTS_WORD,
    KIND,
    OWNER,
    ACTOR,
    SANDBOX,
    JOB,
    PRINTED,
    TEXT,
    DETAIL
};

#define FILTERS                                                                                 \
    "id > ?1 AND id < ?2 AND time_ms >= ?3 AND time_ms <= ?4 AND (?5 = 0 OR job = ?5) "         \
    "AND (?6 IS NULL OR instr(',' || lower(replace(?6, ' ', '')) || ',', ',' || kind || ',')) " \
    "AND (?7 IS NULL OR owner = ?7) AND (?8 IS NULL OR sandbox = ?8)"

struct search {
    struct database *database;
    const struct audit_query *query;
    struct sieve sieve;
    int64_t after_id, before_id;    /* what is left to look through lies between these */
    struct buffer outputs[STRANDS]; /* of the present event, once they have been read */
    bool has_outputs;
};

static void search_begin(struct search *search, struct database *database, const struct audit_query *query) {
    *search = (struct search){.database = database,
                              .query = query,
                              .before_id = (int64_t)MIN(OR_DEFAULT(query->before_id, INT64_MAX), INT64_MAX)};
    struct error err;
    if (sieve_init(&search->sieve, query->words, &err) < 0) database_fail(database, &err);
}

static void search_end(struct search *search) {
    sieve_free(&search->sieve);
    for (int i = 0; i < STRANDS; i++) buffer_free(&search->outputs[i]);
}

/* ---- One event ---- */

static int keep_piece(void *data, const struct piece_of_output *piece) {
    struct search *search = data;
    return buffer_append(&search->outputs[piece->from == KILN_STDERR], piece->bytes.data, piece->bytes.len);
}

static void read_outputs(struct search *search, const struct rows *rows) {
    if (search->has_outputs || rows_number(rows, PRINTED) == 0) return;
    output_read(search->database, rows_number(rows, ID), UINT64_MAX, keep_piece, search);
    search->has_outputs = true;
}

static bool has_words(struct search *search, const struct rows *rows) {
    struct sieve *sieve = &search->sieve;
    sieve_reset(sieve);
    sieve_pour(sieve, rows_bytes(rows, TEXT));
    json_auto_t *detail = sieve->missing ? rows_object(rows, DETAIL) : NULL;
    sieve_pour_json(sieve, detail);
    if (sieve->missing) read_outputs(search, rows);
    for (int i = 0; i < STRANDS; i++) sieve_pour(sieve, buffer_bytes(&search->outputs[i]));
    if (sieve->is_out_of_memory) database_fail(search->database, &NO_MEMORY);
    return !sieve->missing;
}

static size_t kept_bytes(const struct search *search) {
    return search->outputs[0].len + search->outputs[1].len;
}

static json_t *describe_outputs(struct search *search, const struct rows *rows) {
    read_outputs(search, rows);
    return json_pack("{so so so}", "stdout", value_of_bytes(buffer_bytes(&search->outputs[0])), "stderr",
                     value_of_bytes(buffer_bytes(&search->outputs[1])), "omitted_bytes",
                     value_of_count((uint64_t)rows_number(rows, PRINTED) - kept_bytes(search)));
}

static json_t *describe(struct search *search, const struct rows *rows) {
    int64_t time_ms = rows_number(rows, TIME), ended_ms = rows_number(rows, ENDED),
            job = rows_number(rows, JOB);
    bool has_ended = rows_has(rows, ENDED), has_lasted = has_ended && rows_number(rows, IS_SPAN);
    const struct member members[] = {
        {"id", json_integer(rows_number(rows, ID))},
        {"time", value_of_time(time_ms)},
        {"kind", value_of_text(rows_text(rows, KIND))},
        {"owner", value_of_text(rows_text(rows, OWNER))},
        {"actor", value_of_text(rows_text(rows, ACTOR))},
        {"sandbox", value_of_text(rows_text(rows, SANDBOX))},
        {"job", job ? json_integer(job) : json_null()},
        {"text", value_of_text(rows_text(rows, TEXT))},
        {"guests_word", json_boolean(rows_number(rows, IS_GUESTS_WORD))},
        {"ended", has_ended ? value_of_time(ended_ms) : json_null()},
        {"duration_ms", has_lasted ? value_of_count((uint64_t)ended_ms - (uint64_t)time_ms) : json_null()},
        {"detail", rows_object(rows, DETAIL)},
    };
    json_auto_t *event = value_of_members(members, COUNT_OF(members));
    if (search->query->with_output && json_object_update_new(event, describe_outputs(search, rows)) < 0)
        return NULL;
    return TAKE(event);
}

/* ---- Many ---- */

/* The statement is put together from constants alone. SQLite takes an index only for a plain comparison. */
static struct rows select_events(const struct search *search, bool is_latest_first) {
    const struct audit_query *query = search->query;
    const char *source = query->sandbox ? "INDEXED BY events_by_sandbox WHERE sandbox = ?8 AND"
                         : query->owner ? "INDEXED BY events_by_owner WHERE owner = ?7 AND"
                                        : "WHERE";
    char sql[1024];
    snprintf(sql, sizeof sql, "SELECT " COLUMNS " FROM events %s " FILTERS " ORDER BY id %s", source,
             is_latest_first ? "DESC" : "ASC");
    return database_ask(search->database, sql,
                        SQL_ARGUMENTS(SQL_NUMBER(search->after_id), SQL_NUMBER(search->before_id),
                                      SQL_NUMBER(query->since_ms),
                                      SQL_NUMBER(OR_DEFAULT(query->until_ms, INT64_MAX)),
                                      SQL_NUMBER(query->job), SQL_TEXT(query->kinds), SQL_TEXT(query->owner),
                                      SQL_TEXT(query->sandbox)));
}

static bool next_match(struct search *search, struct rows *rows) {
    while (rows_next(rows)) {
        for (int i = 0; i < STRANDS; i++) buffer_consume(&search->outputs[i], search->outputs[i].len);
        search->has_outputs = false;
        if (has_words(search, rows)) return true;
    }
    return false;
}

/* Returns an array, oldest first, of the oldest or the latest matches. */
static json_t *read_page(struct search *search, bool is_latest, uint64_t most_events, size_t most_bytes) {
    json_t *page = json_array();
    if (!page) database_fail(search->database, &NO_MEMORY);
    AUTO(rows_close) struct rows rows = select_events(search, is_latest);
    for (size_t bytes = 0;
         json_array_size(page) < most_events && bytes < most_bytes && next_match(search, &rows);) {
        if (json_array_insert_new(page, is_latest ? 0 : json_array_size(page), describe(search, &rows)) < 0)
            database_fail(search->database, &NO_MEMORY);
        bytes += rows_bytes(&rows, TEXT).len + rows_bytes(&rows, DETAIL).len;
        if (search->query->with_output) bytes += kept_bytes(search);
        *(is_latest ? &search->before_id : &search->after_id) = rows_number(&rows, ID);
    }
    return page;
}

/* ---- For the clerk ---- */

struct search_order {
    struct order order;
    struct audit_query query;
};

static void look_up_page(struct order *order, struct database *database) {
    const struct audit_query *query = &((struct search_order *)order)->query;
    AUTO(search_end) struct search search;
    search_begin(&search, database, query);
    order->result =
        read_page(&search, true, MIN(OR_DEFAULT(query->limit, AUDIT_PAGE), AUDIT_PAGE), PAGE_BYTES);
}

void audit_search(struct clerk *clerk, const struct audit_query *query, clerk_done *done, void *data) {
    static const struct order_kind searching = {.look_up = look_up_page};
    struct search_order *search = order_make(clerk, &searching, sizeof *search, done, data);
    if (!search) return;
    search->query = *query;
    search->query.owner = order_keep(&search->order, query->owner);
    search->query.sandbox = order_keep(&search->order, query->sandbox);
    search->query.kinds = order_keep(&search->order, query->kinds);
    search->query.words = order_keep(&search->order, query->words);
    search->order.owner = search->query.owner;
    search->order.is_quick =
        query->sandbox && !OR_DEFAULT(query->words, "")[0] && search->order.weight_bytes <= QUICK_ORDER_BYTES;
    order_give(clerk, &search->order);
}

/* ---- For an export ---- */

/* Leaves out what is older than the latest `limit` matches, and what is logged from now on. */
static void narrow(struct search *search, uint64_t limit) {
    int64_t last_id = database_number(search->database, "SELECT max(id) FROM events", NULL);
    if (last_id < search->before_id) search->before_id = last_id + 1;
    AUTO(rows_close) struct rows rows = select_events(search, true);
    while (limit > 0 && next_match(search, &rows))
        if (--limit == 0) search->after_id = rows_number(&rows, ID) - 1;
}

/* Leaves the database closed if the home has none. */
static int open_if_there(struct database *database, const char *home, struct error *err) {
    char path[PATH_MAX];
    if (home_file_path(path, home, DATABASE_FILE, err) < 0) return -1;
    return access(path, F_OK) < 0 && errno == ENOENT ? 0 : database_open(database, home, err);
}

/* By pages, since a read that stayed open for a slow reader would keep the write-ahead log growing. */
int search_each(const char *home, const struct audit_query *query,
                bool (*on_event)(void *data, json_t *event), void *data, struct error *err) {
    AUTO(database_close) struct database database = {0};
    if (open_if_there(&database, home, err) < 0) return -1;
    if (!database.connection) return 0;

    AUTO(search_end) struct search search;
    search_begin(&search, &database, query);
    narrow(&search, query->limit);
    for (bool goes_on = true; goes_on;) {
        json_auto_t *page = read_page(&search, false, AUDIT_PAGE, EXPORT_PAGE_BYTES);
        goes_on = json_array_size(page) > 0;
        for (size_t i = 0; goes_on && i < json_array_size(page); i++)
            goes_on = on_event(data, json_array_get(page, i));
    }
    return database_check(&database, err);
}

int search_output(const char *home, uint64_t event,
                  int (*on_piece)(void *data, const struct piece_of_output *piece), void *data,
                  uint64_t *printed_bytes, struct error *err) {
    AUTO(database_close) struct database database = {0};
    if (open_if_there(&database, home, err) < 0) return -1;
    if (database.connection) {
        /* While this row is open, the output is as it was then. */
        AUTO(rows_close)
        struct rows rows =
            database_ask(&database, "SELECT stdout_bytes + stderr_bytes FROM events WHERE id = ?1 AND job",
                         SQL_ARGUMENTS(SQL_NUMBER(event)));
        bool is_found = rows_next(&rows);
        if (is_found) {
            *printed_bytes = (uint64_t)rows_number(&rows, 0);
            output_read(&database, (int64_t)event, UINT64_MAX, on_piece, data);
        }
        if (is_found || database.failure.code) return database_check(&database, err);
    }
    error_format(err, ENOENT, "the log has no command or terminal as event %" PRIu64, event);
    return error_remedy(err, "give a number from the first column of `kiln audit --kind command,terminal`");
}
