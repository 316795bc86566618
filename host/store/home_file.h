/* The small files in a home, which only its owner may read. */
#pragma once

#include "protocol/base/error.h"
#include <limits.h>

#define DATABASE_FILE "kiln.db"
#define KEYS_FILE "keys.json"
#define SECRETS_FOLDER "secrets"
#define EDIT_LOCK_FILE "edit.lock"
#define SAVED_KEY_FILE "api-key"
#define CONFIG_FILE "kiln.conf"
#define SERVER_LOCK_FILE "server.lock"
#define SERVER_FILE "server.json"
#define AUDIT_LIMITS_FILE "audit-limits.json"
#define AUDIT_GAP_FILE "audit-gap.json"

int home_file_path(char path[static PATH_MAX], const char *home, const char *name, struct error *err);
/* Returns a descriptor for reading and writing. Makes the file, and the home, if they are missing. */
int home_file_open(const char *home, const char *name, struct error *err);
/* Waits for the lock under which commands change these files, and returns the descriptor that holds it. */
int home_file_lock(const char *home, struct error *err);
/* Writes `line` and a newline. Readers see the old file or the new, after a crash too. Writers of one name
 * must hold a lock. */
int home_file_replace(const char *home, const char *name, const char *line, struct error *err);
