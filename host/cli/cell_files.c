#include "host/cli/cell_files.h"

#include "host/disk/members.h"
#include "protocol/base/buffer.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/utf8.h"
#include <fcntl.h>
#include <kiln.h>
#include <string.h>

#define MAX_FILE_BYTES (256 * MIB) /* a notebook holds its pictures too */

static int read_whole(struct buffer *text, const char *path, struct error *err) {
    AUTO_CLOSE int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    for (ssize_t got = 1; got; text->len += (size_t)got) {
        uint8_t *room = buffer_reserve(text, 64 * KIB);
        if (!room) return error_no_memory(err);
        if (fd < 0 || (got = read(fd, room, 64 * KIB)) < 0) return error_errno(err, "read it");
        if (text->len > MAX_FILE_BYTES)
            return error_set(err, EFBIG, "it has more than %llu MiB", MAX_FILE_BYTES / MIB);
    }
    buffer_consume(text, text->len - utf8_without_mark(buffer_bytes(text)).len);
    return 0;
}

static int add_cell(json_t *cells, struct bytes code, const char *language, struct error *err) {
    const char *text = code.len ? (const char *)code.data : "";
    json_t *value = memchr(text, '\0', code.len) ? NULL : json_stringn(text, code.len);
    if (!value) {
        error_format(err, EILSEQ, "it is not text in UTF-8");
        return error_remedy(err, "save it as UTF-8, and not as UTF-16 or in a Windows code page");
    }
    return json_array_append_new(cells, json_pack("{so ss}", "code", value, "language", language)) < 0
               ? error_no_memory(err)
               : 0;
}

/* Its source is one string, or a list of lines. */
static int add_notebook_cell(json_t *cells, const json_t *source, const char *language, struct error *err) {
    AUTO(buffer_free) struct buffer code = {0};
    for (size_t i = 0; i < MAX(json_array_size(source), 1); i++) {
        const json_t *piece = OR_DEFAULT(json_array_get(source, i), source);
        if (json_string_length(piece) &&
            buffer_append(&code, json_string_value(piece), json_string_length(piece)) < 0)
            return error_no_memory(err);
    }
    return add_cell(cells, buffer_bytes(&code), language, err);
}

static int add_notebook(json_t *cells, struct bytes text, const char *language, struct error *err) {
    json_error_t fault;
    json_auto_t *notebook =
        json_loadb((const char *)text.data, text.len, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &fault);
    const json_t *list = json_object_get(notebook, "cells");
    const char *own = NULL;
    if (!notebook) return error_set(err, EINVAL, "line %d: %s", fault.line, fault.text);
    if (!json_is_array(list))
        return error_set(err, EINVAL, "it has no \"cells\", as a notebook of version 4 has");
    json_unpack(notebook, "{s{s{ss}}}", "metadata", "kernelspec", "language", &own);
    if (!language && !(language = kiln_language_name(own)))
        return error_set(err, EINVAL, "it is a notebook in %.40s, and kiln has no such cells", own);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *cell = json_array_get(list, i);
        if (says(cell, "cell_type", "code") &&
            add_notebook_cell(cells, json_object_get(cell, "source"), language, err) < 0)
            return -1;
    }
    return 0;
}

/* Such as that of .py, .mjs or .bash; Python for any other. */
static const char *language_of(const char *suffix) {
    bool is_module = strlen(suffix) == 3 && strchr("mcMC", suffix[0]);
    return OR_DEFAULT(kiln_language_name(suffix + is_module), "python");
}

int cell_file_read(json_t *cells, const char *path, const char *language, struct error *err) {
    AUTO(buffer_free) struct buffer text = {0};
    const char *dot = strrchr(path, '.'), *suffix = dot ? dot + 1 : "";
    int status = read_whole(&text, path, err);
    if (status == 0 && strcasecmp(suffix, "ipynb") == 0)
        status = add_notebook(cells, buffer_bytes(&text), language, err);
    else if (status == 0)
        status = add_cell(cells, buffer_bytes(&text), OR_DEFAULT(language, language_of(suffix)), err);
    return status < 0 ? error_wrap(err, "%s", strcmp(path, "-") == 0 ? "stdin" : path) : 0;
}
