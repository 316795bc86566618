/* From structs to bytes. */
#include "protocol/frame.h"

#include "protocol/base/text.h"
#include <endian.h>

struct writer {
    msgpack_packer packer;
    struct buffer *out;
    struct bytes tail;
    size_t start;  /* of the frame in `out` */
    size_t values; /* in arrays; the few others are allowed for below */
    int fault;     /* the first errno value; nothing is written after it */
};

#define VALUES_OUTSIDE_ARRAYS 128

static int on_packed(void *data, const char *bytes, size_t len) {
    struct writer *writer = data;
    if (writer->fault) return -1;
    if (writer->out->len - writer->start + len > FRAME_HEADER_BYTES + FRAME_MAX_BYTES)
        writer->fault = E2BIG;
    else if ((const uint8_t *)bytes != writer->tail.data && buffer_append(writer->out, bytes, len) < 0)
        writer->fault = ENOMEM;
    return writer->fault ? -1 : 0;
}

static void pack_array(struct writer *writer, size_t count) {
    writer->values += count;
    if (writer->values > FRAME_MAX_VALUES - VALUES_OUTSIDE_ARRAYS) writer->fault = E2BIG;
    msgpack_pack_array(&writer->packer, count);
}

static void pack_text(struct writer *writer, const char *text) {
    msgpack_pack_bin_with_body(&writer->packer, text, strlen(text));
}

static void pack_texts(struct writer *writer, const char *const *texts) {
    size_t count = text_count(texts);
    pack_array(writer, count);
    for (size_t i = 0; i < count; i++) pack_text(writer, texts[i]);
}

static void pack_numbers(struct writer *writer, const struct numbers *numbers) {
    pack_array(writer, numbers->count);
    for (size_t i = 0; i < numbers->count; i++) msgpack_pack_uint64(&writer->packer, numbers->values[i]);
}

static bool is_given(const struct field *field, const char *body) {
    const void *member = body + field->offset;
    switch (field->kind) {
    case FIELD_FLAG: return *(const bool *)member;
    case FIELD_NUMBER:
    case FIELD_SIGNED: return *(const uint64_t *)member;
    case FIELD_TEXT: return *(const char *const *)member && **(const char *const *)member;
    case FIELD_TEXTS: return *(const char *const *const *)member && **(const char *const *const *)member;
    case FIELD_BYTES: return ((const struct bytes *)member)->len;
    case FIELD_NUMBERS: return ((const struct numbers *)member)->count;
    }
    return false;
}

static void pack_field(struct writer *writer, const struct field *field, const char *body) {
    msgpack_packer *packer = &writer->packer;
    const void *member = body + field->offset;
    const struct bytes *bytes = member;
    msgpack_pack_str_with_body(packer, field->name, strlen(field->name));
    switch (field->kind) {
    case FIELD_FLAG: msgpack_pack_true(packer); break;
    case FIELD_NUMBER: msgpack_pack_uint64(packer, *(const uint64_t *)member); break;
    case FIELD_SIGNED: msgpack_pack_int64(packer, *(const int64_t *)member); break;
    case FIELD_TEXT: pack_text(writer, *(const char *const *)member); break;
    case FIELD_TEXTS: pack_texts(writer, *(const char *const *const *)member); break;
    case FIELD_BYTES: msgpack_pack_bin_with_body(packer, bytes->data, bytes->len); break;
    case FIELD_NUMBERS: pack_numbers(writer, member); break;
    }
}

static void pack_fields(struct writer *writer, const struct field *fields, const char *body) {
    size_t given = 0;
    for (const struct field *field = fields; field && field->name; field++) given += is_given(field, body);
    msgpack_pack_map(&writer->packer, given);
    for (const struct field *field = fields; field && field->name; field++)
        if (is_given(field, body)) pack_field(writer, field, body);
}

int frame_write_head(struct buffer *out, const struct vocabulary *vocabulary, const void *frame,
                     struct bytes tail, struct error *err) {
    const struct { FRAME_HEAD; } *head = frame;
    struct writer writer = {.out = out, .tail = tail, .start = out->len};
    msgpack_packer_init(&writer.packer, &writer, on_packed);

    uint32_t len = 0;
    on_packed(&writer, (const char *)&len, sizeof len);
    msgpack_pack_array(&writer.packer, 3);
    msgpack_pack_uint64(&writer.packer, head->type);
    msgpack_pack_uint64(&writer.packer, head->stream);
    pack_fields(&writer, vocabulary->fields[head->type], (const char *)(head + 1));

    if (writer.fault) {
        out->len = writer.start;
        if (writer.fault == ENOMEM) return error_no_memory(err);
        return error_set(err, E2BIG, "over the limit of %llu MiB or %llu values in one message",
                         FRAME_MAX_BYTES / MIB, FRAME_MAX_VALUES);
    }
    len = htobe32((uint32_t)(out->len + tail.len - writer.start - FRAME_HEADER_BYTES));
    memcpy(out->memory + out->head + writer.start, &len, sizeof len);
    return 0;
}

int frame_write(struct buffer *out, const struct vocabulary *vocabulary, const void *frame,
                struct error *err) {
    return frame_write_head(out, vocabulary, frame, (struct bytes){0}, err);
}
