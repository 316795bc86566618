/* docs/audit.md says what the columns mean. */
#include "host/store/schema.h"

#include "protocol/base/macros.h"

/* About what a row takes, with its indexes. An open event cannot be removed, and so does not count. */
#define BYTES_OF(text) "ifnull(length(CAST(" text " AS BLOB)), 0)"
#define EVENT_BYTES(row) \
    "iif(" row ".ended_ms IS NULL, 0, 200 + " BYTES_OF(row ".text") " + " BYTES_OF(row ".detail") ")"
#define OUTPUT_BYTES(row) "(100 + length(" row ".turns) + length(" row ".stdout) + length(" row ".stderr))"
#define TRIGGER(name, occasion, row, column, change)                                            \
    "CREATE TRIGGER " name " AFTER " occasion " BEGIN"                                          \
    "  INSERT INTO holdings (owner, " column ") VALUES (ifnull(" row ".owner, ''), " change ")" \
    "  ON CONFLICT (owner) DO UPDATE SET " column " = " column " + excluded." column "; END;"

static const char version_1[] =
    "CREATE TABLE documents ("
    "  number INTEGER PRIMARY KEY, kind TEXT NOT NULL, id TEXT NOT NULL, body TEXT NOT NULL,"
    "  UNIQUE (kind, id));"

    "CREATE TABLE events ("
    "  id INTEGER PRIMARY KEY AUTOINCREMENT, time_ms INTEGER NOT NULL, ended_ms INTEGER,"
    "  is_span INTEGER NOT NULL, is_guests_word INTEGER NOT NULL,"
    "  kind TEXT NOT NULL, owner TEXT, actor TEXT, sandbox TEXT, job INTEGER NOT NULL,"
    "  stdout_bytes INTEGER NOT NULL DEFAULT 0, stderr_bytes INTEGER NOT NULL DEFAULT 0,"
    "  text TEXT, detail TEXT NOT NULL);"
    "CREATE UNIQUE INDEX spans ON events (sandbox, job) WHERE is_span;"
    "CREATE INDEX events_by_sandbox ON events (sandbox);"
    "CREATE INDEX events_by_owner ON events (owner);"
    "CREATE INDEX events_by_end ON events (ended_ms);"
    "CREATE INDEX ended_by_owner ON events (owner, ended_ms) WHERE ended_ms IS NOT NULL;"

    "CREATE TABLE output ("
    "  event INTEGER NOT NULL REFERENCES events ON DELETE CASCADE, position INTEGER NOT NULL,"
    "  owner TEXT, stdout_offset INTEGER NOT NULL, stderr_offset INTEGER NOT NULL,"
    "  turns BLOB NOT NULL, stdout BLOB NOT NULL, stderr BLOB NOT NULL,"
    "  UNIQUE (event, position));"
    "CREATE INDEX output_by_owner ON output (owner);"

    "CREATE TABLE holdings ("
    "  owner TEXT PRIMARY KEY, event_bytes INTEGER NOT NULL DEFAULT 0,"
    "  output_bytes INTEGER NOT NULL DEFAULT 0) WITHOUT ROWID;"
    /* clang-format off */
    TRIGGER("event_added", "INSERT ON events", "new", "event_bytes", EVENT_BYTES("new"))
    TRIGGER("event_ended", "UPDATE OF ended_ms, detail ON events", "new", "event_bytes",
            EVENT_BYTES("new") " - " EVENT_BYTES("old"))
    TRIGGER("event_removed", "DELETE ON events", "old", "event_bytes", "-" EVENT_BYTES("old"))
    TRIGGER("output_added", "INSERT ON output", "new", "output_bytes", OUTPUT_BYTES("new"))
    TRIGGER("output_removed", "DELETE ON output", "old", "output_bytes", "-" OUTPUT_BYTES("old"));
/* clang-format on */

const char *const schema_migrations[] = {version_1};
const int schema_version = COUNT_OF(schema_migrations);
