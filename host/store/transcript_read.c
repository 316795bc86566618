/* Reads a job's stored output back. It is the writer's work, so that no search holds it up. */
#include "host/store/order.h"
#include "host/store/output.h"

struct reading {
    struct order order;
    const char *sandbox;
    uint64_t job, most_bytes;
    transcript_done *done;
    struct buffer pieces; /* which point nowhere until `bytes` has stopped growing */
    struct buffer bytes;
};

static int keep_piece(void *data, const struct piece_of_output *piece) {
    struct reading *reading = data;
    if (buffer_append(&reading->bytes, piece->bytes.data, piece->bytes.len) < 0) return -1;
    return buffer_append(&reading->pieces, piece, sizeof *piece);
}

static void forget_pieces(struct reading *reading) {
    buffer_free(&reading->pieces);
    buffer_free(&reading->bytes);
}

static void read_pieces(struct order *order, struct database *database) {
    struct reading *reading = (struct reading *)order;
    forget_pieces(reading);
    output_read(database, output_find_event(database, reading->sandbox, reading->job), reading->most_bytes,
                keep_piece, reading);
}

static void deliver_pieces(struct order *order, const struct error *failure) {
    struct reading *reading = (struct reading *)order;
    struct piece_of_output *pieces = (struct piece_of_output *)reading->pieces.memory;
    size_t count = failure ? 0 : reading->pieces.len / sizeof *pieces;
    const uint8_t *next = reading->bytes.memory;
    for (size_t i = 0; i < count; next += pieces[i++].bytes.len) pieces[i].bytes.data = next;
    if (reading->done) reading->done(order->data, pieces, count, failure);
    forget_pieces(reading);
}

void transcript_read(struct clerk *clerk, const char *sandbox, uint64_t job, uint64_t most_bytes,
                     transcript_done *done, void *data) {
    static const struct order_kind kind = {.carry_out = read_pieces, .finish = deliver_pieces};
    struct reading *reading = order_make(clerk, &kind, sizeof *reading, NULL, data);
    if (!reading) {
        if (done) done(data, NULL, 0, &NO_MEMORY);
        return;
    }
    reading->order.is_answered_by_finish = done;
    reading->sandbox = order_keep(&reading->order, sandbox);
    reading->job = job;
    reading->most_bytes = most_bytes;
    reading->done = done;
    order_give(clerk, &reading->order);
}
