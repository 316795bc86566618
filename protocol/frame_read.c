/* From bytes to structs. */
#include "protocol/frame.h"

#include "protocol/measure.h"
#include <endian.h>

struct head {
    FRAME_HEAD;
};

static const char *const no_texts[] = {NULL};

/* The converters return an errno value: EPROTO for a value of the wrong type. */

static int to_number(msgpack_object value, uint64_t *out) {
    if (value.type != MSGPACK_OBJECT_POSITIVE_INTEGER) return EPROTO;
    *out = value.via.u64;
    return 0;
}

static int to_signed(msgpack_object value, int64_t *out) {
    bool fits = value.type == MSGPACK_OBJECT_NEGATIVE_INTEGER ||
                (value.type == MSGPACK_OBJECT_POSITIVE_INTEGER && value.via.u64 <= INT64_MAX);
    if (!fits) return EPROTO;
    *out = value.via.i64;
    return 0;
}

static int to_flag(msgpack_object value, bool *out) {
    if (value.type != MSGPACK_OBJECT_BOOLEAN) return EPROTO;
    *out = value.via.boolean;
    return 0;
}

static int to_bytes(msgpack_object value, struct bytes *out) {
    if (value.type == MSGPACK_OBJECT_BIN)
        *out = (struct bytes){(const uint8_t *)value.via.bin.ptr, value.via.bin.size};
    else if (value.type == MSGPACK_OBJECT_STR)
        *out = (struct bytes){(const uint8_t *)value.via.str.ptr, value.via.str.size};
    else
        return EPROTO;
    return 0;
}

static int to_text(msgpack_zone *zone, msgpack_object value, const char **out) {
    struct bytes bytes;
    if (to_bytes(value, &bytes) || memchr(bytes.data, '\0', bytes.len)) return EPROTO;
    char *text = msgpack_zone_malloc_no_align(zone, bytes.len + 1);
    if (!text) return ENOMEM;
    memcpy(text, bytes.data, bytes.len);
    text[bytes.len] = '\0';
    *out = text;
    return 0;
}

static int to_texts(msgpack_zone *zone, msgpack_object value, const char *const **out) {
    if (value.type != MSGPACK_OBJECT_ARRAY) return EPROTO;
    msgpack_object_array array = value.via.array;
    const char **texts = msgpack_zone_malloc(zone, (array.size + 1UL) * sizeof *texts);
    if (!texts) return ENOMEM;
    texts[array.size] = NULL;
    *out = texts;
    int fault = 0;
    for (size_t i = 0; i < array.size && !fault; i++) fault = to_text(zone, array.ptr[i], &texts[i]);
    return fault;
}

static int to_numbers(msgpack_zone *zone, msgpack_object value, struct numbers *out) {
    if (value.type != MSGPACK_OBJECT_ARRAY) return EPROTO;
    msgpack_object_array array = value.via.array;
    uint64_t *values = msgpack_zone_malloc(zone, array.size * sizeof *values);
    if (!values) return ENOMEM;
    *out = (struct numbers){values, array.size};
    int fault = 0;
    for (size_t i = 0; i < array.size && !fault; i++) fault = to_number(array.ptr[i], &values[i]);
    return fault;
}

static int convert(msgpack_zone *zone, enum field_kind kind, msgpack_object value, void *out) {
    switch (kind) {
    case FIELD_FLAG: return to_flag(value, out);
    case FIELD_NUMBER: return to_number(value, out);
    case FIELD_SIGNED: return to_signed(value, out);
    case FIELD_TEXT: return to_text(zone, value, out);
    case FIELD_TEXTS: return to_texts(zone, value, out);
    case FIELD_BYTES: return to_bytes(value, out);
    case FIELD_NUMBERS: return to_numbers(zone, value, out);
    }
    return EPROTO;
}

static const msgpack_object *find_value(msgpack_object_map map, const char *name) {
    size_t len = strlen(name);
    for (size_t i = 0; i < map.size; i++) {
        const msgpack_object *key = &map.ptr[i].key;
        if (key->type == MSGPACK_OBJECT_STR && key->via.str.size == len &&
            !memcmp(key->via.str.ptr, name, len))
            return map.ptr[i].val.type == MSGPACK_OBJECT_NIL ? NULL : &map.ptr[i].val;
    }
    return NULL;
}

static int read_fields(msgpack_zone *zone, msgpack_object_map map, const struct field *fields, char *body,
                       struct error *err) {
    for (const struct field *field = fields; field && field->name; field++) {
        void *member = body + field->offset;
        if (field->kind == FIELD_TEXT) *(const char **)member = "";
        if (field->kind == FIELD_TEXTS) *(const char *const **)member = no_texts;

        const msgpack_object *value = find_value(map, field->name);
        int fault = value ? convert(zone, field->kind, *value, member) : 0;
        if (fault == ENOMEM) return error_no_memory(err);
        if (fault) return error_set(err, EPROTO, "the field \"%s\" has the wrong type", field->name);
    }
    return 0;
}

static int read_value(msgpack_zone *zone, struct bytes bytes, const struct vocabulary *vocabulary,
                      struct head *head, struct error *err) {
    msgpack_object value;
    msgpack_unpack_return status = msgpack_unpack((const char *)bytes.data, bytes.len, NULL, zone, &value);
    if (status == MSGPACK_UNPACK_NOMEM_ERROR) return error_no_memory(err);

    memset(head, 0, vocabulary->struct_bytes);
    bool is_frame = status == MSGPACK_UNPACK_SUCCESS && value.type == MSGPACK_OBJECT_ARRAY &&
                    value.via.array.size >= 3 && to_number(value.via.array.ptr[0], &head->type) == 0 &&
                    to_number(value.via.array.ptr[1], &head->stream) == 0 &&
                    value.via.array.ptr[2].type == MSGPACK_OBJECT_MAP;
    if (!is_frame) return error_set(err, EPROTO, "a frame is not [type, stream, {fields}]");
    if (head->type >= vocabulary->types) head->type = 0;
    return read_fields(zone, value.via.array.ptr[2].via.map, vocabulary->fields[head->type],
                       (char *)(head + 1), err);
}

int frame_read(struct frame_reader *reader, struct buffer *in, const struct vocabulary *vocabulary,
               void *frame, struct error *err) {
    struct bytes have = buffer_bytes(in);
    uint32_t len;
    if (have.len < FRAME_HEADER_BYTES) return 0;
    memcpy(&len, have.data, sizeof len);
    len = be32toh(len);
    if (len > FRAME_MAX_BYTES)
        return error_set(err, E2BIG, "a frame of %u bytes is over the limit of %llu", len, FRAME_MAX_BYTES);
    if (len > have.len - FRAME_HEADER_BYTES) return 0;

    struct bytes value = {have.data + FRAME_HEADER_BYTES, len};
    if (measure_value(value, err) < 0) return -1;
    if (!reader->zone) reader->zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    if (!reader->zone) return error_no_memory(err);
    msgpack_zone_clear(reader->zone);
    if (read_value(reader->zone, value, vocabulary, frame, err) < 0) return -1;
    buffer_consume(in, FRAME_HEADER_BYTES + len);
    return 1;
}

void frame_reader_free(struct frame_reader *reader) {
    msgpack_zone_free(reader->zone);
    reader->zone = NULL;
}
