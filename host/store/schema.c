/* docs/audit.md says what the columns mean. */
#include "host/store/schema.h"

#include "protocol/base/macros.h"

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

    "CREATE TABLE output ("
    "  event INTEGER NOT NULL REFERENCES events ON DELETE CASCADE, position INTEGER NOT NULL,"
    "  stdout_offset INTEGER NOT NULL, stderr_offset INTEGER NOT NULL,"
    "  turns BLOB NOT NULL, stdout BLOB NOT NULL, stderr BLOB NOT NULL,"
    "  UNIQUE (event, position));";

const char *const schema_migrations[] = {version_1};
const int schema_version = COUNT_OF(schema_migrations);
