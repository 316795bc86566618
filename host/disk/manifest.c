#include "host/disk/manifest.h"

#include "host/disk/document.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"

#define FORMAT 1

static const struct field fields[] = {MANIFEST_FIELDS};

static bool read_field(const struct field *field, const json_t *value, void *member) {
    switch (field->kind) {
    case FIELD_FLAG: *(bool *)member = json_is_true(value); return json_is_boolean(value);
    case FIELD_TEXT: *(const char **)member = json_string_value(value); return json_is_string(value);
    default:
        *(uint64_t *)member = (uint64_t)json_integer_value(value);
        return json_is_integer(value) && json_integer_value(value) >= 0;
    }
}

static json_t *field_value(const struct field *field, const void *member) {
    switch (field->kind) {
    case FIELD_FLAG: return json_boolean(*(const bool *)member);
    case FIELD_TEXT: return json_string(*(const char *const *)member);
    default: return json_integer((json_int_t) * (const uint64_t *)member);
    }
}

int manifest_load(struct manifest *manifest, const char *folder, struct error *err) {
    char path[PATH_MAX];
    *manifest = (struct manifest){0};
    if (text_format(path, sizeof path, "%s/" MANIFEST_FILE, folder) < 0)
        return error_errno(err, "%s", folder);
    if (document_load(&manifest->document, path, FORMAT, err) < 0) return -1;
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++)
        if (!read_field(field, json_object_get(manifest->document, field->name),
                        (char *)manifest + field->offset))
            return error_set(err, EINVAL, "%s: \"%s\" is missing or of the wrong kind", path, field->name);
    return 0;
}

void manifest_close(struct manifest *manifest) {
    json_decref(TAKE(manifest->document));
}

int manifest_write(const struct manifest *manifest, int fd, struct error *err) {
    json_auto_t *document = json_pack("{si}", "format", FORMAT);
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++)
        if (json_object_set_new(document, field->name,
                                field_value(field, (const char *)manifest + field->offset)) < 0)
            return error_no_memory(err);
    AUTO_FREE char *text = json_dumps(document, JSON_INDENT(4));
    if (!text) return error_no_memory(err);
    return dprintf(fd, "%s\n", text) < 0 ? error_errno(err, "write " MANIFEST_FILE) : 0;
}
