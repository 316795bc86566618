#include "host/api/fields.h"

#include "host/store/values.h"
#include "protocol/base/utf8.h"
#include <inttypes.h>
#include <string.h>
#include <strings.h>

static bool has_only_strings(json_t *container) {
    const char *name;
    json_t *value;
    json_object_foreach(container, name, value) if (!json_is_string(value)) return false;
    for (size_t i = 0; i < json_array_size(container); i++)
        if (!json_is_string(json_array_get(container, i))) return false;
    return true;
}

static bool has_only_objects(const json_t *array) {
    for (size_t i = 0; i < json_array_size(array); i++)
        if (!json_is_object(json_array_get(array, i))) return false;
    return json_is_array(array);
}

static uint64_t most_of(const struct field *field) {
    return OR_DEFAULT(field->most, MAX_COUNT);
}

static bool take_count(const struct field *field, double number) {
    if (number < 0 || number > (double)most_of(field) || number != (double)(uint64_t)number) return false;
    *(uint64_t *)field->into = (uint64_t)number;
    return true;
}

static bool take_value(const struct field *field, json_t *value) {
    switch (field->kind) {
    case FIELD_TEXT: *(const char **)field->into = json_string_value(value); return json_is_string(value);
    case FIELD_FLAG: *(bool *)field->into = json_is_true(value); return json_is_boolean(value);
    case FIELD_COUNT: return json_is_number(value) && take_count(field, json_number_value(value));
    case FIELD_LIST: *(json_t **)field->into = value; return has_only_objects(value);
    default:
        *(json_t **)field->into = value;
        return (field->kind == FIELD_WORDS ? json_is_array(value) : json_is_object(value)) &&
               (field->kind == FIELD_OBJECT || has_only_strings(value));
    }
}

static bool refuse_value(struct call *call, const struct field *field) {
    static const char *const wanted[] = {
        [FIELD_TEXT] = "a string",
        [FIELD_FLAG] = "true or false",
        [FIELD_OBJECT] = "an object",
        [FIELD_TEXTS] = "an object of strings",
        [FIELD_WORDS] = "an array of strings",
        [FIELD_LIST] = "an array of objects",
    };
    if (field->kind == FIELD_COUNT)
        call_refuse(call, EINVAL, "%s must be a whole number from 0 to %" PRIu64, field->name,
                    most_of(field));
    else
        call_refuse(call, EINVAL, "%s must be %s", field->name, wanted[field->kind]);
    return false;
}

static bool is_empty(const json_t *value) {
    return (json_is_object(value) || json_is_array(value)) &&
           json_object_size(value) + json_array_size(value) == 0;
}

bool read_object(struct call *call, json_t *object, const struct field *fields) {
    const char *name;
    json_t *value;
    json_object_foreach(object, name, value) {
        const struct field *field = fields;
        while (field->name && strcmp(field->name, name) != 0) field++;
        if (json_is_null(value) || (!field->name && is_empty(value))) continue;
        if (!field->name) {
            call_refuse(call, EINVAL, "\"%.100s\" is not supported by kiln " KILN_VERSION "; leave it out",
                        name);
            return false;
        }
        if (!take_value(field, value)) return refuse_value(call, field);
    }
    return true;
}

bool parse_count(const char *text, uint64_t *count) {
    *count = strtoull(text, NULL, 10);
    return text[0] && !text[strspn(text, "0123456789")] && *count <= MAX_COUNT;
}

static bool take_text(const struct field *field, const char *text) {
    bool is_true = strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;
    uint64_t count;
    switch (field->kind) {
    case FIELD_COUNT: return parse_count(text, &count) && take_count(field, (double)count);
    case FIELD_FLAG:
        *(bool *)field->into = is_true;
        return is_true || strcasecmp(text, "false") == 0 || strcmp(text, "0") == 0;
    default: *(const char **)field->into = text; return true;
    }
}

bool read_query(struct call *call, const struct field *fields) {
    for (const struct field *field = fields; field->name; field++) {
        const char *text = http_query(call->exchange, field->name);
        if (text && text[0] && !take_text(field, text)) return refuse_value(call, field);
    }
    return true;
}

bool require(struct call *call, bool is_given, const char *name) {
    if (!is_given) call_refuse(call, EINVAL, "%s must be given", name);
    return is_given;
}

bool read_time(struct call *call, const char *name, const char *text, int64_t *ms) {
    if (!text || time_parse(text, ms) == 0) return true;
    call_refuse(call, EINVAL, "%s must be a time such as 2030-01-31T12:00:00Z", name);
    return false;
}

json_t *parse_object(struct call *call, struct bytes text) {
    text = utf8_without_mark(text);
    if (text.len == 0) return json_object();
    json_error_t fault;
    json_t *object = json_loadb((const char *)text.data, text.len, JSON_REJECT_DUPLICATES, &fault);
    if (json_is_object(object)) return object;
    if (!object && json_error_code(&fault) == json_error_null_character)
        call_refuse(call, EINVAL, "the body has a NUL character, which no command, path or name can hold");
    else
        call_refuse(call, EINVAL, "the body is not a JSON object: %s",
                    object ? "it is an array" : fault.text);
    json_decref(object);
    return NULL;
}
