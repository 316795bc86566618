/* The database's tables. */
#pragma once

/* Marks the file as kiln's: "kiln" in ASCII. */
#define SCHEMA_MARK "PRAGMA application_id = 0x6b696c6e"

/* Entry N takes a database from version N to the next. One that has been released never changes. */
extern const char *const schema_migrations[];
extern const int schema_version;
