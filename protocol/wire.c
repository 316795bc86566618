#include "protocol/wire.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define BULK_MIN_BYTES (16 * KIB)
#define COMPRESS_MIN_BYTES (4 * KIB)
#define COMPRESS_LEVEL 1
#define RAW_FRAMES_AFTER_A_MISS 32

/* Seeded with the offset, so that whole bytes in the wrong place fail too. */
static uint64_t checksum(const struct flow *data) {
    return XXH64(data->bytes.data, data->bytes.len, data->offset);
}

/* Leaves the data raw if it does not halve, or if there is no memory to try. */
static void compress(struct wire *wire, struct flow *data) {
    if (!wire->compress || data->bytes.len < COMPRESS_MIN_BYTES) return;
    if (wire->raw_frames > 0) {
        wire->raw_frames--;
        return;
    }
    struct codec *codec = wire->codec;
    size_t most = data->bytes.len / 2;
    uint8_t *room = buffer_reserve(&codec->packed, most);
    if (!codec->compressor) codec->compressor = ZSTD_createCCtx();
    if (!room || !codec->compressor) return;

    size_t len =
        ZSTD_compressCCtx(codec->compressor, room, most, data->bytes.data, data->bytes.len, COMPRESS_LEVEL);
    if (ZSTD_isError(len)) {
        wire->raw_frames = RAW_FRAMES_AFTER_A_MISS;
        return;
    }
    data->unpacked_len = data->bytes.len;
    data->bytes = (struct bytes){room, len};
}

/* One-shot decompression works in the output alone, so a frame's claimed window costs nothing. */
static int decompress(struct codec *codec, struct flow *data, struct error *err) {
    uint8_t *room = buffer_reserve(&codec->unpacked, data->unpacked_len);
    if (!codec->decompressor) codec->decompressor = ZSTD_createDCtx();
    if (!room || !codec->decompressor) return error_no_memory(err);

    /* zstd's decoders for its old formats allocate what a frame asks for, so none of those is let in. */
    static const uint8_t magic[] = {0x28, 0xb5, 0x2f, 0xfd};
    struct bytes packed = data->bytes;
    bool unpacked = packed.len > sizeof magic && memcmp(packed.data, magic, sizeof magic) == 0 &&
                    ZSTD_findFrameCompressedSize(packed.data, packed.len) == packed.len &&
                    ZSTD_decompressDCtx(codec->decompressor, room, data->unpacked_len, packed.data,
                                        packed.len) == data->unpacked_len;
    if (!unpacked) return error_set(err, EPROTO, "compressed data does not unpack to its stated size");
    data->bytes = (struct bytes){room, data->unpacked_len};
    return 0;
}

static struct message seal(struct wire *wire, struct message message) {
    if (message.type == MSG_DATA) {
        message.flow.checksum = checksum(&message.flow);
        compress(wire, &message.flow);
    }
    return message;
}

int wire_send(struct wire *wire, const struct message *message, struct error *err) {
    struct message sealed = seal(wire, *message);
    return frame_write(&wire->out, &message_vocabulary, &sealed, err);
}

/* Compressed bytes are the codec's, and last only until the next message. */
int wire_lend(struct wire *wire, const struct message *message, struct loans *loans, struct error *err) {
    struct message sealed = seal(wire, *message);
    bool is_bulk =
        sealed.type == MSG_DATA && sealed.flow.bytes.len >= BULK_MIN_BYTES && !sealed.flow.unpacked_len;
    struct bytes tail = is_bulk ? sealed.flow.bytes : (struct bytes){0};
    if (frame_write_head(&wire->out, &message_vocabulary, &sealed, tail, err) < 0) return -1;
    if (is_bulk) loans->each[loans->count++] = (struct loan){wire->out.len, tail};
    return 0;
}

int wire_receive(struct wire *wire, struct message *message, struct error *err) {
    int got = frame_read(&wire->codec->reader, &wire->in, &message_vocabulary, message, err);
    if (got <= 0 || message->type != MSG_DATA) return got;

    struct flow *data = &message->flow;
    if (data->bytes.len == 0 || MAX(data->bytes.len, data->unpacked_len) > DATA_MAX_BYTES)
        return error_set(err, EPROTO, "data is empty or over the limit of %llu bytes a frame",
                         DATA_MAX_BYTES);
    if (data->unpacked_len && decompress(wire->codec, data, err) < 0) return -1;
    if (data->checksum != checksum(data)) return error_set(err, EBADMSG, "data does not match its checksum");
    return 1;
}

void wire_reset(struct wire *wire) {
    buffer_free(&wire->in);
    buffer_free(&wire->out);
    *wire = (struct wire){.codec = wire->codec};
}

void codec_free(struct codec *codec) {
    frame_reader_free(&codec->reader);
    ZSTD_freeCCtx(codec->compressor);
    ZSTD_freeDCtx(codec->decompressor);
    buffer_free(&codec->packed);
    buffer_free(&codec->unpacked);
    *codec = (struct codec){0};
}
