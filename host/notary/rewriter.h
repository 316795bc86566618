/* Follows one HTTP/1 connection, and writes each of the guest's requests anew. It does no I/O.
 *
 * A request is taken only once the answer to the one before is complete. So a refusal never lands inside an
 * answer, and whether the server has agreed to another protocol is known before the next byte is read.
 * Answers are only looked at. */
#pragma once

#include "host/http/request_line.h"
#include "host/notary/head.h"

#define MAX_HEAD_BYTES (64 * KIB)

enum request_phase { REQUEST_AWAITED, REQUEST_HEAD, REQUEST_BODY, REQUEST_SENT };
enum answer_phase { ANSWER_UNDUE, ANSWER_AWAITED, ANSWER_BEGUN, ANSWER_SWITCHED };

struct rewriter {
    const struct terms *terms;
    const struct place *place;
    struct buffer *out; /* for the server */

    enum request_phase request_phase;
    enum answer_phase answer_phase;
    llhttp_t request, answer;
    struct request_line line;
    struct buffer texts; /* of the head so far */
    size_t head_bytes;
    bool is_last; /* no request may follow this one */
    bool has_heard_server;

    bool is_raw;          /* bytes pass as they are, and get no secrets */
    bool is_over;         /* the connection is to be closed */
    struct error refusal; /* why, if its code is not 0; that is an HTTP status */
};

/* Borrows all three. */
void rewriter_init(struct rewriter *rewriter, const struct terms *terms, const struct place *place,
                   struct buffer *out);
void rewriter_free(struct rewriter *rewriter);

/* Returns how many it took. The rest are to be offered again after more of the answer. */
size_t rewriter_from_guest(struct rewriter *rewriter, struct bytes bytes);
void rewriter_from_server(struct rewriter *rewriter, struct bytes bytes);

/* Whether the guest would take what it is sent now for the answer to its latest request. */
static inline bool rewriter_may_refuse(const struct rewriter *rewriter) {
    return rewriter->request_phase == REQUEST_HEAD || rewriter->answer_phase == ANSWER_AWAITED;
}
