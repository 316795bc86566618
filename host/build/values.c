#include "host/build/values.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/utf8.h"

const char **texts_of(const json_t *array) {
    const char **texts = calloc(json_array_size(array) + 1, sizeof *texts);
    for (size_t i = 0; texts && i < json_array_size(array); i++)
        texts[i] = OR_DEFAULT(json_string_value(json_array_get(array, i)), "");
    return texts;
}

bool is_array_of_texts(const json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!json_is_string(json_array_get(value, i))) return false;
    return json_is_array(value);
}

json_t *document_in_file(int fd, const char *name, struct error *err) {
    AUTO(buffer_free) struct buffer content = {0};
    ssize_t got = lseek(fd, 0, SEEK_SET);
    while (got >= 0 && content.len <= MAX_DOCUMENT_BYTES && (got = buffer_read(&content, fd, MIB)) > 0)
        continue;
    struct bytes text = utf8_without_mark(buffer_bytes(&content));
    json_error_t fault = {.text = "it is too large"};
    json_t *document =
        got == 0 ? json_loadb(OR_DEFAULT((const char *)text.data, ""), text.len, 0, &fault) : NULL;
    if (got < 0)
        error_format_errno(err, "read %s", name);
    else if (!document)
        error_format(err, EBADMSG, "%s is not JSON: %s", name, fault.text);
    return document;
}

json_t *object_in_file(int fd, const char *name, struct error *err) {
    json_auto_t *document = document_in_file(fd, name, err);
    if (!document || json_is_object(document)) return TAKE(document);
    error_format(err, EBADMSG, "%s is not a JSON object", name);
    return NULL;
}
