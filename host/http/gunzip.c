#include "host/http/gunzip.h"

#include "protocol/base/cleanup.h"
#define ZLIB_CONST
#include <zlib.h>

#define PIECE_BYTES (128 * KIB)
#define GZIP_ONLY 16

struct gunzip {
    z_stream zlib;
    bool is_midway; /* through a member; a gzip file may be several, one after another */
    uint8_t piece[PIECE_BYTES];
};

struct gunzip *gunzip_open(void) {
    AUTO_FREE struct gunzip *gunzip = calloc(1, sizeof *gunzip);
    return gunzip && inflateInit2(&gunzip->zlib, MAX_WBITS + GZIP_ONLY) == Z_OK ? TAKE(gunzip) : NULL;
}

static int refuse(const char *fault, struct error *err) {
    error_set(err, EINVAL, "the body is not valid gzip (%s)", fault);
    return error_remedy(err, "compress it with gzip, or leave out Content-Encoding");
}

int gunzip_next(struct gunzip *gunzip, struct bytes *input, struct bytes *output, struct error *err) {
    *output = (struct bytes){0};
    if (!input->len && !gunzip_has_more(gunzip)) return 0;

    z_stream *zlib = &gunzip->zlib;
    zlib->next_in = input->data;
    zlib->avail_in = input->len;
    zlib->next_out = gunzip->piece;
    zlib->avail_out = sizeof gunzip->piece;
    int result = inflate(zlib, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_BUF_ERROR && result != Z_STREAM_END)
        return refuse(OR_DEFAULT(zlib->msg, zError(result)), err);

    *input = (struct bytes){zlib->next_in, zlib->avail_in};
    *output = (struct bytes){gunzip->piece, sizeof gunzip->piece - zlib->avail_out};
    gunzip->is_midway = result != Z_STREAM_END;
    if (!gunzip->is_midway) inflateReset(zlib);
    return 0;
}

bool gunzip_has_more(const struct gunzip *gunzip) {
    return gunzip->is_midway && gunzip->zlib.avail_out == 0;
}

int gunzip_finish(const struct gunzip *gunzip, struct error *err) {
    return gunzip->is_midway ? refuse("it stops short", err) : 0;
}

void gunzip_free(struct gunzip *gunzip) {
    if (gunzip) inflateEnd(&gunzip->zlib);
    free(gunzip);
}
