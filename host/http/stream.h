/* A TCP connection on a libuv loop, with or without TLS. Its owner works in turns: it gets one when something
 * has happened or it has asked for one, takes from `input`, writes, and ends with stream_wait. */
#pragma once

#include "protocol/base/buffer.h"
#include "protocol/base/error.h"
#include <openssl/types.h>
#include <stdbool.h>
#include <uv.h>

struct stream {
    struct buffer input;   /* what is consumed stays readable until more input is asked for */
    struct buffer output;  /* written, and not yet sent */
    bool is_hung_up;       /* the peer has closed, though input may be still to come */
    bool has_ended;        /* no more input will come */
    bool has_declined_tls; /* the client speaks plainly, and is answered so */
    struct error failure;  /* once this has a code, nothing more is sent */
    uint64_t sent_bytes;

    /* The rest is private. */
    int fd, events, open_handles;
    uv_poll_t poll;
    uv_check_t soon;
    uv_idle_t restless;
    SSL *tls;
    struct buffer encrypted;
    bool is_bulky, is_ending, is_shut;
    void (*on_turn)(void *data);
    void *data;
};

/* Takes the session, which may be NULL, even on failure. It can be written to before it is started. */
struct stream *stream_open(uv_loop_t *loop, SSL *tls, void (*on_turn)(void *data), void *data);
/* Takes a connected socket, even on failure, which sets errno. The first turn follows. */
int stream_start(struct stream *stream, int fd);
/* Takes the owner's pointer, does nothing if that is NULL, and stops all turns. */
void stream_close(struct stream **stream);

/* Gives its turns to a new owner. The first follows. */
void stream_hand_over(struct stream *stream, void (*on_turn)(void *data), void *data);

/* Asks for a turn before the loop next sleeps. */
void stream_wake(struct stream *stream);
/* Asks for a turn when more can be sent, when the peer hangs up, and if wanted, when there is more input. */
void stream_wait(struct stream *stream, bool wants_input);

/* Only adds to `output`. */
void stream_write(struct stream *stream, const void *data, size_t len);
/* Sends what the socket takes now. */
void stream_send(struct stream *stream);
/* Has stream_send tell the peer, after the last of the output, that no more will come. */
void stream_end(struct stream *stream);
/* Has stream_close tell the peer of a failure, unless it has been told of the end. */
void stream_end_with_reset(struct stream *stream);
size_t stream_backlog(const struct stream *stream);

/* Whether bytes have arrived that have not been read yet. */
bool stream_has_news(const struct stream *stream);
/* Frees the buffers that are empty. */
void stream_trim(struct stream *stream);
