#include "host/store/output.h"

#define ROW_BYTES (32 * KIB)
#define SMALL_ROW_BYTES (2 * KIB) /* is added to, so that a trickle does not make a row for each byte */

#define SELECT_PASSAGES \
    "SELECT stdout_offset, stderr_offset, stdout, stderr, turns FROM output WHERE event = ?1 "
#define ROW_LENGTH "length(stdout) + length(stderr)"

/* Where a job's next output goes. */
struct pen {
    struct database *database;
    int64_t event;
    uint64_t head_bytes;
    struct passage row; /* ends where the stored output does */
};

int64_t output_find_event(struct database *database, const char *sandbox, uint64_t job) {
    return database_number(database, "SELECT id FROM events WHERE is_span AND sandbox = ?1 AND job = ?2",
                           SQL_ARGUMENTS(SQL_TEXT(sandbox), SQL_NUMBER(job)));
}

static struct buffer borrow(struct bytes bytes) {
    return (struct buffer){.memory = (uint8_t *)bytes.data, .len = bytes.len};
}

/* Only to take from, and only until the next row. */
static struct passage view_row(const struct rows *rows) {
    struct passage view = {.turns = borrow(rows_bytes(rows, 2 * STRANDS))};
    for (int i = 0; i < STRANDS; i++)
        view.strands[i] =
            (struct strand){(uint64_t)rows_number(rows, i), borrow(rows_bytes(rows, STRANDS + i))};
    return view;
}

/* ---- Writing ---- */

static void write_piece(struct pen *pen, const struct piece_of_output *piece) {
    if (passage_add(&pen->row, piece->from, piece->bytes) < 0) database_fail(pen->database, &NO_MEMORY);
}

/* Starts the row, which must be empty, as a copy. */
static void copy_into_row(struct pen *pen, struct passage view) {
    for (int i = 0; i < STRANDS; i++) pen->row.strands[i].offset = view.strands[i].offset;
    for (struct piece_of_output piece; passage_take(&view, SIZE_MAX, &piece);) write_piece(pen, &piece);
}

static void end_row(struct pen *pen) {
    const struct strand *out = &pen->row.strands[0], *errors = &pen->row.strands[1];
    if (passage_len(&pen->row) > 0)
        database_run(
            pen->database,
            "REPLACE INTO output (event, position, stdout_offset, stderr_offset, stdout, stderr, turns, "
            "owner) VALUES (?1, ?2 + ?3, ?2, ?3, ?4, ?5, ?6, (SELECT owner FROM events WHERE id = ?1))",
            SQL_ARGUMENTS(SQL_NUMBER(pen->event), SQL_NUMBER(out->offset), SQL_NUMBER(errors->offset),
                          SQL_BLOB(buffer_bytes(&out->bytes)), SQL_BLOB(buffer_bytes(&errors->bytes)),
                          SQL_BLOB(buffer_bytes(&pen->row.turns))));
    passage_clear(&pen->row);
}

/* Goes past what is stored, and past what was lost before the passage. */
static void place_pen(struct pen *pen, const struct passage *passage) {
    AUTO(rows_close)
    struct rows rows =
        database_ask(pen->database, "SELECT stdout_bytes, stderr_bytes FROM events WHERE id = ?1",
                     SQL_ARGUMENTS(SQL_NUMBER(pen->event)));
    if (!rows_next(&rows)) return;
    for (int i = 0; i < STRANDS; i++)
        pen->row.strands[i].offset = MAX((uint64_t)rows_number(&rows, i), passage->strands[i].offset);
}

static void reopen_small_row(struct pen *pen) {
    uint64_t position = passage_position(&pen->row);
    if (position == pen->head_bytes) return;
    AUTO(rows_close)
    struct rows rows = database_ask(
        pen->database,
        SELECT_PASSAGES "AND position > ?2 - ?3 AND position + " ROW_LENGTH
                        " = ?2 ORDER BY position DESC LIMIT 1",
        SQL_ARGUMENTS(SQL_NUMBER(pen->event), SQL_NUMBER(position), SQL_NUMBER(SMALL_ROW_BYTES)));
    if (rows_next(&rows)) copy_into_row(pen, view_row(&rows));
}

/* A row ends where the head does, so that the middle can go without it. */
static size_t room_in_row(const struct pen *pen) {
    uint64_t position = passage_position(&pen->row);
    size_t most = position < pen->head_bytes ? MIN(pen->head_bytes - position, ROW_BYTES) : ROW_BYTES;
    return most - MIN(passage_len(&pen->row), most);
}

static void write_passage(struct pen *pen, struct passage rest) {
    for (struct piece_of_output piece; !pen->database->failure.code;) {
        if (room_in_row(pen) == 0) end_row(pen);
        if (!passage_take(&rest, room_in_row(pen), &piece)) break;
        size_t known = MIN(strand_end(passage_strand(&pen->row, piece.from)) - piece.offset, piece.bytes.len);
        piece.bytes = (struct bytes){piece.bytes.data + known, piece.bytes.len - known};
        write_piece(pen, &piece);
    }
    end_row(pen);
}

/* Takes up the part of the middle's last row that belongs to the tail. */
static void save_start_of_tail(struct pen *pen, const struct argument *middle, uint64_t tail_position) {
    AUTO(rows_close)
    struct rows rows = database_ask(
        pen->database, SELECT_PASSAGES "AND position >= ?2 AND position < ?3 ORDER BY position DESC LIMIT 1",
        middle);
    if (!rows_next(&rows)) return;
    struct passage view = view_row(&rows);
    passage_drop(&view, tail_position - passage_position(&view));
    copy_into_row(pen, view);
}

static void remove_middle(struct pen *pen, uint64_t tail_position) {
    const struct argument *middle =
        SQL_ARGUMENTS(SQL_NUMBER(pen->event), SQL_NUMBER(pen->head_bytes), SQL_NUMBER(tail_position));
    save_start_of_tail(pen, middle, tail_position);
    database_run(pen->database, "DELETE FROM output WHERE event = ?1 AND position >= ?2 AND position < ?3",
                 middle);
    end_row(pen);
}

void output_store(struct database *database, int64_t event, const struct passage *passage,
                  uint64_t cap_bytes) {
    struct pen pen = {.database = database, .event = event, .head_bytes = output_head_bytes(cap_bytes)};
    place_pen(&pen, passage);
    reopen_small_row(&pen);
    write_passage(&pen, *passage);
    database_run(database, "UPDATE events SET stdout_bytes = ?2, stderr_bytes = ?3 WHERE id = ?1",
                 SQL_ARGUMENTS(SQL_NUMBER(event), SQL_NUMBER(pen.row.strands[0].offset),
                               SQL_NUMBER(pen.row.strands[1].offset)));
    uint64_t total_bytes = passage_position(&pen.row);
    if (total_bytes > cap_bytes) remove_middle(&pen, total_bytes - (cap_bytes - pen.head_bytes));
}

/* ---- Reading ---- */

/* Finds the row in which the last `most_bytes` start, and returns how much of it comes before them. */
static uint64_t find_start(struct database *database, int64_t event, uint64_t most_bytes,
                           uint64_t *row_position) {
    AUTO(rows_close)
    struct rows rows = database_ask(
        database, "SELECT position, " ROW_LENGTH " FROM output WHERE event = ?1 ORDER BY position DESC",
        SQL_ARGUMENTS(SQL_NUMBER(event)));
    for (*row_position = 0; rows_next(&rows);) {
        uint64_t len = (uint64_t)rows_number(&rows, 1);
        *row_position = (uint64_t)rows_number(&rows, 0);
        if (len >= most_bytes) return len - most_bytes;
        most_bytes -= len;
    }
    return 0;
}

void output_read(struct database *database, int64_t event, uint64_t most_bytes,
                 int (*on_piece)(void *data, const struct piece_of_output *piece), void *data) {
    uint64_t position, surplus = find_start(database, event, most_bytes, &position);
    AUTO(rows_close)
    struct rows rows = database_ask(database, SELECT_PASSAGES "AND position >= ?2 ORDER BY position",
                                    SQL_ARGUMENTS(SQL_NUMBER(event), SQL_NUMBER(position)));
    for (; rows_next(&rows); surplus = 0) {
        struct passage view = view_row(&rows);
        passage_drop(&view, surplus);
        for (struct piece_of_output piece; passage_take(&view, SIZE_MAX, &piece);)
            if (on_piece(data, &piece) < 0) database_fail(database, &NO_MEMORY);
    }
}
