/* Frames: a 4-byte length and one msgpack value, [type, stream, {fields}]. Tables of fields map them to
 * and from C structs. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <msgpack.h>

#define FRAME_HEADER_BYTES 4
#define FRAME_MAX_BYTES (4 * MIB)    /* twice what Linux lets a command line be */
#define FRAME_MAX_VALUES (256 * KIB) /* in the whole frame, at any depth */
#define FRAME_MAX_DEPTH 8

struct numbers {
    const uint64_t *values;
    size_t count;
};

/* The C type of each kind follows from the member's own type; see FIELD. */
enum field_kind {
    FIELD_FLAG,
    FIELD_NUMBER,
    FIELD_SIGNED,
    FIELD_TEXT,  /* never NULL once read */
    FIELD_TEXTS, /* ends with NULL, and is never NULL itself once read */
    FIELD_BYTES,
    FIELD_NUMBERS,
};

struct field {
    const char *name;
    enum field_kind kind;
    size_t offset;
};

/* clang-format off */
#define FIELD_AS(name, type, member) \
    {name, \
     _Generic(((type *)0)->member, \
              bool: FIELD_FLAG, uint64_t: FIELD_NUMBER, int64_t: FIELD_SIGNED, const char *: FIELD_TEXT, \
              const char *const *: FIELD_TEXTS, struct bytes: FIELD_BYTES, struct numbers: FIELD_NUMBERS), \
     offsetof(type, member)}
#define FIELD(type, member) FIELD_AS(#member, type, member)
#define FIELDS(...) (const struct field[]){__VA_ARGS__, {0}}
/* clang-format on */

/* Every struct that a frame is read into begins with FRAME_HEAD, and has a union of bodies after it. */
#define FRAME_HEAD uint64_t type, stream

/* One family of frames. */
struct vocabulary {
    const struct field *const *fields; /* by type; NULL for a type that has none */
    size_t types;
    size_t struct_bytes;
};

/* Holds what the last frame read points to, apart from bytes in its input. Zero it to begin. */
struct frame_reader {
    msgpack_zone *zone;
};

void frame_reader_free(struct frame_reader *reader);

/* Takes one frame off `in`. Returns 1, 0 if more bytes are needed, or -1 if the bytes are no frame.
 * Unknown fields are skipped, and an unknown type reads as type 0. *frame is valid until the reader reads
 * again or `in` is appended to. */
int frame_read(struct frame_reader *reader, struct buffer *in, const struct vocabulary *vocabulary,
               void *frame, struct error *err);

/* Appends one frame, leaving out fields that are zero or empty. On failure `out` is unchanged. */
int frame_write(struct buffer *out, const struct vocabulary *vocabulary, const void *frame,
                struct error *err);
/* The same without `tail`, which is the value of the frame's last field, and for the caller to add. */
int frame_write_head(struct buffer *out, const struct vocabulary *vocabulary, const void *frame,
                     struct bytes tail, struct error *err);
