#include "host/disk/mount_table.h"

#include "host/disk/document.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>

#define FORMAT 1
#define DOCUMENT "volumes.json"

char *mount_table_format(const struct mount_table *table) {
    json_auto_t *rows = json_array();
    for (const struct mount_row *row = table->rows; row < table->rows + table->count; row++)
        if (json_array_append_new(rows, json_pack("{ss ss ss sb sb sI}", "name", row->name, "id", row->id,
                                                  "path", row->path, "read_only", row->is_read_only, "yields",
                                                  row->yields, "changed_ns", (json_int_t)row->changed_ns)) <
            0)
            return NULL;
    json_auto_t *document = json_pack("{si ss sO}", "format", FORMAT, "owner", table->owner, "mounts", rows);
    return json_dumps(document, JSON_INDENT(4));
}

static bool read_row(struct mount_row *row, json_t *value) {
    const char *name, *id, *path;
    int is_read_only, yields;
    json_int_t changed_ns;
    if (json_unpack(value, "{ss ss ss sb sb sI}", "name", &name, "id", &id, "path", &path, "read_only",
                    &is_read_only, "yields", &yields, "changed_ns", &changed_ns) < 0)
        return false;
    *row = (struct mount_row){.is_read_only = is_read_only, .yields = yields, .changed_ns = changed_ns};
    return text_format(row->name, sizeof row->name, "%s", name) == 0 &&
           text_format(row->id, sizeof row->id, "%s", id) == 0 &&
           text_format(row->path, sizeof row->path, "%s", path) == 0;
}

static int read_table(struct mount_table *table, json_t *document, struct error *err) {
    const char *owner;
    json_t *rows;
    bool is_sound = json_unpack(document, "{ss so}", "owner", &owner, "mounts", &rows) == 0 &&
                    text_format(table->owner, sizeof table->owner, "%s", owner) == 0 && json_is_array(rows) &&
                    json_array_size(rows) <= MAX_MOUNTS;
    for (table->count = 0; is_sound && table->count < json_array_size(rows); table->count++)
        is_sound = read_row(&table->rows[table->count], json_array_get(rows, table->count));
    return is_sound ? 0 : error_set(err, EBADMSG, "its list of volumes, " DOCUMENT ", is damaged");
}

int mount_table_parse(struct mount_table *table, const char *text, struct error *err) {
    json_auto_t *document = json_loads(text, 0, NULL);
    return read_table(table, document, err);
}

int mount_table_load(struct mount_table *table, const char *folder, struct error *err) {
    char path[PATH_MAX];
    json_auto_t *document = NULL;
    table->count = 0;
    if (text_format(path, sizeof path, "%s/" DOCUMENT, folder) < 0) return error_errno(err, "%s", folder);
    if (document_load(&document, path, FORMAT, err) < 0) return err->code == ENOENT ? 0 : -1;
    return read_table(table, document, err);
}

int mount_table_store(const struct mount_table *table, int folder_fd, struct error *err) {
    AUTO_FREE char *text = mount_table_format(table);
    if (!text) return error_no_memory(err);
    AUTO_CLOSE int fd = openat(folder_fd, DOCUMENT, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 || dprintf(fd, "%s\n", text) < 0 ? error_errno(err, "write " DOCUMENT) : 0;
}

const struct mount_row *mount_table_written(const struct mount_table *table) {
    for (size_t i = 0; i < table->count; i++)
        if (!table->rows[i].is_read_only) return &table->rows[i];
    return NULL;
}
