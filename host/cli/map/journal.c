#include "host/cli/map/journal.h"

#include "host/cli/map/fingerprint.h"
#include "host/cli/map/same_file.h"
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>

#define JOURNAL_MARK 1802268016 /* "klmp" */
#define JOURNAL_VERSION 1
#define QUOTED(number) #number
#define NUMERAL(number) QUOTED(number)

#define START_OVER "or remove the journal to start over"

/* A commit is a plain write, which outlives the process. */
static const char *const set_up[] = {
    "PRAGMA journal_mode = WAL",
    "PRAGMA synchronous = NORMAL",
    "BEGIN",
    "CREATE TABLE IF NOT EXISTS task (parts TEXT NOT NULL)",
    "CREATE TABLE IF NOT EXISTS results (line INTEGER PRIMARY KEY, digest INTEGER, ok INTEGER, result BLOB)",
    "DELETE FROM task",
    ("PRAGMA application_id = " NUMERAL(JOURNAL_MARK)),
    ("PRAGMA user_version = " NUMERAL(JOURNAL_VERSION)),
};

/* ---- Opening ---- */

/* SQLite would make the file readable by all, and loses its own lock when a --put reads the file. */
static int hold_file(const char *path, struct error *err) {
    struct stat file;
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0) return error_errno(err, "open the journal %s", path);
    if (fstat(fd, &file) == 0 && file_is_open_as(&file, STDOUT_FILENO)) {
        error_format(err, EINVAL, "the results would go into the journal %s", path);
        return error_remedy(err, "send them to another file");
    }
    if (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
        error_format(err, EBUSY, "another map is using the journal %s", path);
        return error_remedy(err, "wait for it to end, or name another --journal");
    }
    take_fd(&fd);
    return 0;
}

/* Returns whether it holds a task. */
static int identify(struct journal *journal, struct error *err) {
    struct database *database = &journal->database;
    database_run(database, "PRAGMA locking_mode = EXCLUSIVE", NULL);
    database_run(database, "PRAGMA cache_size = -256", NULL);
    int64_t tables = database_number(database, "SELECT count(*) FROM sqlite_schema", NULL);
    int64_t mark = database_number(database, "PRAGMA application_id", NULL);
    int64_t version = database_number(database, "PRAGMA user_version", NULL);
    bool is_read = database_check(database, err) == 0;
    if (!is_read && err->code != EBADMSG) return -1;
    if (!is_read || (tables > 0 && mark != JOURNAL_MARK)) {
        error_format(err, EBADMSG, "%s is not a map's journal, or is damaged", journal->path);
        return error_remedy(err, "give --journal a file of its own");
    }
    if (version <= JOURNAL_VERSION) return tables > 0;
    error_format(err, ENOTSUP, "the journal %s has version %" PRId64 ", and this kiln reads version %d",
                 journal->path, version, JOURNAL_VERSION);
    return error_remedy(err, "use a newer kiln");
}

static int take_up(struct journal *journal, bool resumes, struct error *err) {
    struct database *database = &journal->database;
    journal->earlier_count = (uint64_t)database_number(database, "SELECT count(*) FROM results", NULL);
    AUTO(rows_close) struct rows rows = database_ask(database, "SELECT parts FROM task", NULL);
    json_auto_t *earlier = rows_next(&rows) ? rows_object(&rows, 0) : NULL;
    if (database_check(database, err) < 0) return -1;

    const char *change = fingerprint_find_change(earlier, journal->task);
    journal->is_resumed = resumes && !change;
    if (journal->is_resumed || journal->earlier_count == 0) return 0;
    if (resumes) {
        error_format(err, EINVAL, "the task is not that of the journal %s: %s has changed", journal->path,
                     change);
        return error_remedy(err, "run it as it was, " START_OVER);
    }
    error_format(err, EEXIST, "the journal %s has results already", journal->path);
    return error_remedy(err, "add --resume to go on from there, " START_OVER);
}

int journal_open(struct journal *journal, const struct task *task, struct error *err) {
    const struct map_choices *choices = &task->settings->map;
    *journal = (struct journal){.path = choices->journal, .lock = PTHREAD_MUTEX_INITIALIZER};
    if (!journal->path) return 0;
    struct database *database = &journal->database;
    if (hold_file(journal->path, err) < 0) return -1;
    /* An absolute path is never one of the names that SQLite gives a meaning. */
    if (!realpath(journal->path, database->path) ||
        sqlite3_open_v2(database->path, &database->connection, SQLITE_OPEN_READWRITE, NULL) != SQLITE_OK)
        return error_errno(err, "open the journal %s", journal->path);

    int has_task = identify(journal, err);
    if (has_task < 0 || !(journal->task = fingerprint_task(task, database->path, err))) return -1;
    return has_task ? take_up(journal, choices->resumes, err) : 0;
}

int journal_begin(struct journal *journal, struct error *err) {
    if (!journal->path) return 0;
    struct database *database = &journal->database;
    AUTO_FREE char *parts = json_dumps(journal->task, JSON_COMPACT);
    if (!parts) return error_no_memory(err);
    for (size_t i = 0; i < COUNT_OF(set_up); i++) database_run(database, set_up[i], NULL);
    database_run(database, "INSERT INTO task VALUES (?1)", SQL_ARGUMENTS(SQL_TEXT(parts)));
    database_run(database, "COMMIT", NULL);
    return database_check(database, err);
}

void journal_close(struct journal *journal) {
    database_close(&journal->database);
    json_decref(TAKE(journal->task));
}

/* ---- Results ---- */

static int look_up(struct journal *journal, const struct line *line, struct buffer *result,
                   struct error *err) {
    AUTO(rows_close)
    struct rows rows = database_ask(&journal->database,
                                    "SELECT digest, ok, iif(?2, result, NULL) FROM results WHERE line = ?1",
                                    SQL_ARGUMENTS(SQL_NUMBER(line->number), SQL_NUMBER(result != NULL)));
    if (!rows_next(&rows)) return database_check(&journal->database, err);
    if ((uint64_t)rows_number(&rows, 0) != fingerprint_bytes(line->text)) {
        error_format(err, EINVAL, "the input is not that of the journal %s: line %" PRIu64 " has changed",
                     journal->path, line->number);
        return error_remedy(err, "give it the same input, " START_OVER);
    }
    struct bytes text = rows_bytes(&rows, 2);
    if (result && buffer_append(result, text.data, text.len) < 0) return error_no_memory(err);
    return rows_number(&rows, 1) ? JOURNAL_SUCCESS : JOURNAL_FAILURE;
}

int journal_find(struct journal *journal, const struct line *line, struct buffer *result, struct error *err) {
    if (journal->earlier_count == 0) return JOURNAL_NOTHING;
    pthread_mutex_lock(&journal->lock);
    int entry = look_up(journal, line, result, err);
    pthread_mutex_unlock(&journal->lock);
    return entry;
}

int journal_check_count(const struct journal *journal, uint64_t found_count, struct error *err) {
    if (found_count == journal->earlier_count) return 0;
    error_format(err, EINVAL,
                 "the input is not that of the journal %s: it lacks %" PRIu64 " of the lines that ran",
                 journal->path, journal->earlier_count - found_count);
    return error_remedy(err, "give it the same input, " START_OVER);
}

int journal_add(struct journal *journal, const struct item *item, struct error *err) {
    if (!journal->path) return 0;
    pthread_mutex_lock(&journal->lock);
    database_run(&journal->database, "REPLACE INTO results VALUES (?1, ?2, ?3, ?4)",
                 SQL_ARGUMENTS(SQL_NUMBER(item->line), SQL_NUMBER(item->digest),
                               SQL_NUMBER(!item_has_failed(item)), SQL_BLOB(buffer_bytes(&item->result))));
    int status = database_check(&journal->database, err);
    pthread_mutex_unlock(&journal->lock);
    return status;
}
