#include "host/build/members.h"

#include "host/build/calling_off.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>

#define PIECE_BYTES (120 * KIB)

int sink_take_bytes(struct sink *sink, struct member member, struct bytes content, struct error *err) {
    member.size_bytes = content.len;
    if (sink->begin(sink, &member, err) < 0) return -1;
    return content.len ? sink->add(sink, content, err) : 0;
}

int sink_take_file(struct sink *sink, const struct member *member, int fd, const char *name,
                   struct error *err) {
    static uint8_t piece[PIECE_BYTES];
    if (sink->begin(sink, member, err) < 0) return -1;
    for (uint64_t at = 0; at < member->size_bytes;) {
        ssize_t got = pread(fd, piece, MIN(sizeof piece, member->size_bytes - at), (off_t)at);
        if (got < 0) return error_errno(err, "read %s", name);
        if (got == 0) return error_set(err, EIO, "%s shrank while it was read", name);
        if (carry_on(err) < 0 || sink->add(sink, (struct bytes){piece, (size_t)got}, err) < 0) return -1;
        at += (size_t)got;
    }
    return 0;
}

/* ---- Fingerprints ---- */

static int fingerprint_member(struct sink *sink, const struct member *member, struct error *err) {
    struct fingerprint *print = CONTAINER_OF(sink, struct fingerprint, sink);
    const char *target = OR_DEFAULT(member->target, "");
    const uint64_t numbers[] = {member->kind,       member->mode,   member->uid,      member->gid,
                                member->size_bytes, member->device, member->is_named, member->attributes.len};
    digester_add(&print->digester, member->path, strlen(member->path) + 1);
    digester_add(&print->digester, target, strlen(target) + 1);
    digester_add(&print->digester, numbers, sizeof numbers);
    digester_add(&print->digester, member->attributes.data, member->attributes.len);
    return print->next ? print->next->begin(print->next, member, err) : 0;
}

static int fingerprint_content(struct sink *sink, struct bytes content, struct error *err) {
    struct fingerprint *print = CONTAINER_OF(sink, struct fingerprint, sink);
    digester_add(&print->digester, content.data, content.len);
    return print->next ? print->next->add(print->next, content, err) : 0;
}

struct fingerprint fingerprint_before(struct sink *next) {
    return (struct fingerprint){{fingerprint_member, fingerprint_content}, .next = next};
}

void fingerprint_free(struct fingerprint *fingerprint) {
    digester_free(&fingerprint->digester);
}

/* ---- To records ---- */

static int flush(struct encoder *encoder, struct error *err) {
    struct bytes records = buffer_bytes(&encoder->out);
    buffer_consume(&encoder->out, records.len);
    return encoder->write(encoder, records, err);
}

int encoder_add(struct encoder *encoder, const struct record *record, struct error *err) {
    if (frame_write(&encoder->out, &record_vocabulary, record, err) < 0) return -1;
    return encoder->out.len < PIECE_BYTES ? 0 : flush(encoder, err);
}

static int encode_member(struct sink *sink, const struct member *member, struct error *err) {
    return encoder_add(CONTAINER_OF(sink, struct encoder, sink),
                       &(struct record){RECORD_MEMBER, .member = *member}, err);
}

static int encode_content(struct sink *sink, struct bytes content, struct error *err) {
    return encoder_add(CONTAINER_OF(sink, struct encoder, sink),
                       &(struct record){RECORD_CONTENT, .content = {content}}, err);
}

struct encoder encoder_to(int (*write)(struct encoder *encoder, struct bytes bytes, struct error *err)) {
    return (struct encoder){{encode_member, encode_content}, .write = write};
}

int encoder_finish(struct encoder *encoder, struct error *err) {
    return encoder_add(encoder, &(struct record){.type = RECORD_FINISH}, err) < 0 ? -1 : flush(encoder, err);
}

void encoder_free(struct encoder *encoder) {
    buffer_free(&encoder->out);
}

/* ---- From records ---- */

static bool is_sound(const struct member *member) {
    return member->kind >= MEMBER_FILE && member->kind <= MEMBER_REMOVAL && member->mode <= ALLPERMS &&
           member->uid < UINT32_MAX && member->gid < UINT32_MAX &&
           (member->kind == MEMBER_FILE || member->size_bytes == 0);
}

static int decode(struct decoder *decoder, const struct record *record, struct error *err) {
    const struct member *member = &record->member;
    bool is_content = record->type == RECORD_CONTENT;
    if (decoder->is_finished ||
        (is_content ? record->content.bytes.len > decoder->left_bytes : decoder->left_bytes > 0) ||
        (record->type == RECORD_MEMBER && !is_sound(member)))
        return error_set(err, EPROTO, "the guest sent files that are not well formed");
    if (is_content) {
        decoder->left_bytes -= record->content.bytes.len;
        return record->content.bytes.len ? decoder->sink->add(decoder->sink, record->content.bytes, err) : 0;
    }
    decoder->is_finished = record->type == RECORD_FINISH;
    if (record->type != RECORD_MEMBER) return 0;
    if (member->size_bytes > decoder->max_bytes - decoder->total_bytes) {
        error_format(err, EFBIG, "with %.300s, the files are over their limit of %" PRIu64 " MiB",
                     member->path, (uint64_t)(decoder->max_bytes / MIB));
        return error_remedy(err, "remove large sparse files, or give the build a larger disk");
    }
    decoder->total_bytes += decoder->left_bytes = member->size_bytes;
    return decoder->sink->begin(decoder->sink, member, err);
}

int decoder_feed(struct decoder *decoder, struct bytes bytes, struct error *err) {
    struct record record;
    int got;
    if (buffer_append(&decoder->in, bytes.data, bytes.len) < 0) return error_no_memory(err);
    while ((got = frame_read(&decoder->reader, &decoder->in, &record_vocabulary, &record, err)) > 0)
        if (decode(decoder, &record, err) < 0) return -1;
    return got;
}

void decoder_free(struct decoder *decoder) {
    buffer_free(&decoder->in);
    frame_reader_free(&decoder->reader);
}

int pour_records(const void *data, struct sink *sink, struct error *err) {
    static uint8_t piece[PIECE_BYTES];
    AUTO(decoder_free) struct decoder decoder = {sink, .max_bytes = UINT64_MAX};
    for (off_t at = 0; !decoder.is_finished;) {
        ssize_t got = pread(*(const int *)data, piece, sizeof piece, at);
        if (got <= 0) return error_set(err, EBADMSG, "a file of the layer cache is cut short");
        if (carry_on(err) < 0 || decoder_feed(&decoder, (struct bytes){piece, (size_t)got}, err) < 0)
            return -1;
        at += got;
    }
    return 0;
}
