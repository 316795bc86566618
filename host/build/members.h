/* Files on their way through a build: a source pours members, each with its content, into a sink. */
#pragma once

#include "host/build/digest.h"
#include "protocol/record.h"

#define MAX_MEMBERS 4000000
#define MAX_UNPACKED_BYTES (64 * GIB)

/* Embedded in whoever takes them. */
struct sink {
    int (*begin)(struct sink *sink, const struct member *member, struct error *err);
    int (*add)(struct sink *sink, struct bytes content, struct error *err);
};

/* It may be poured more than once. */
struct source {
    int (*pour)(const void *data, struct sink *sink, struct error *err);
    const void *data;
};

int sink_take_bytes(struct sink *sink, struct member member, struct bytes content, struct error *err);
/* With the member's size in bytes from the start of the file, which errors call `name`. */
int sink_take_file(struct sink *sink, const struct member *member, int fd, const char *name,
                   struct error *err);

/* A sink that digests all but times, and passes everything on to `next`, if there is one. */
struct fingerprint {
    struct sink sink;
    struct sink *next;
    struct digester digester;
};

struct fingerprint fingerprint_before(struct sink *next);
void fingerprint_free(struct fingerprint *fingerprint);

/* A sink that makes records. */
struct encoder {
    struct sink sink;
    int (*write)(struct encoder *encoder, struct bytes bytes, struct error *err);
    struct buffer out;
};

struct encoder encoder_to(int (*write)(struct encoder *encoder, struct bytes bytes, struct error *err));
int encoder_add(struct encoder *encoder, const struct record *record, struct error *err);
int encoder_finish(struct encoder *encoder, struct error *err);
void encoder_free(struct encoder *encoder);

/* Pours records that nobody trusts. Set the first two, and zero the rest. */
struct decoder {
    struct sink *sink;
    uint64_t max_bytes;
    struct buffer in;
    struct frame_reader reader;
    uint64_t total_bytes, left_bytes;
    bool is_finished;
};

int decoder_feed(struct decoder *decoder, struct bytes bytes, struct error *err);
void decoder_free(struct decoder *decoder);
/* A source's `pour`, for a file of records. The data points to its descriptor. */
int pour_records(const void *data, struct sink *sink, struct error *err);
