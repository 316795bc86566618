#include "host/disk/document.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/utf8.h"
#include <string.h>

/* People edit these files, and some editors begin a file with a byte order mark. */
static json_t *load_json(FILE *file, json_error_t *fault) {
    char mark[3];
    if (fread(mark, 1, sizeof mark, file) != sizeof mark || memcmp(mark, UTF8_MARK, sizeof mark) != 0)
        fseek(file, 0, SEEK_SET);
    return json_loadf(file, 0, fault);
}

int document_load(json_t **document, const char *path, int format, struct error *err) {
    AUTO_FCLOSE FILE *file = fopen(path, "re");
    if (!file) return error_errno(err, "open %s", path);

    json_error_t fault;
    errno = 0;
    *document = load_json(file, &fault);
    if (errno == ENOMEM) return error_no_memory(err); /* jansson blames the text, or drops a character */
    if (!*document) return error_set(err, EINVAL, "%s, line %d: %s", path, fault.line, fault.text);

    json_int_t found = json_integer_value(json_object_get(*document, "format"));
    if (found < 1)
        return error_set(err, EINVAL, "%s: \"format\" must be a whole number, such as %d", path, format);
    if (found <= format) return 0;
    error_format(err, ENOTSUP, "%s has format %lld, and this kiln reads format %d", path, found, format);
    return error_remedy(err, "use a newer kiln");
}
