#include "host/broker/network/summons.h"

#include "host/broker/dial.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <netinet/in.h>
#include <string.h>

#define MAX_ANSWER_BYTES 256
#define MAX_FRAMED 1000 /* Firecracker takes 1,023 connections, and the link needs some */

static bool may_dial(const kiln_sandbox *sandbox) {
    return sandbox->is_ready && sandbox->link.phase == LINK_UP && sandbox->saving.phase != FREEZING;
}

static void hang_up(struct summons *summons) {
    list_remove(&summons->node);
    if (summons->watch) summons->network->dialled_count--;
    watch_close(&summons->watch);
    buffer_free(&summons->in);
    if (!list_is_empty(&summons->network->waiting_summonses)) sandbox_wake(summons->network->sandbox);
}

void summons_cancel(struct summons *summons) {
    if (!summons->network) return;
    hang_up(summons);
    alarm_close(&summons->deadline);
    summons->network = NULL;
}

static void finish(struct summons *summons, const struct error *error) {
    if (!error) summons->network->dialled_count--;
    int fd = error ? -1 : watch_take(&summons->watch);
    struct error err;
    if (!error && summons->network->sandbox->frames_tunnels &&
        (fd = framing_start(summons->network, fd, &err)) < 0)
        error = &err;
    summons_cancel(summons);
    summons->on_done(summons, fd, error);
}

static int ask(struct summons *summons, struct error *err) {
    const struct link *link = &summons->network->sandbox->link;
    AUTO(buffer_free) struct buffer out = {0};
    char line[32];
    size_t len =
        link_sends_line(link) ? (size_t)snprintf(line, sizeof line, "CONNECT %d\n", PROTOCOL_PORT) : 0;
    struct message request = {
        MSG_TUNNEL, summons->stream,
        .tunnel = {{link->secret, SECRET_BYTES}, summons->port, summons->network->sandbox->frames_tunnels}};
    summons->has_asked = true;
    summons->awaits_line = len;
    watch_for_writing(summons->watch, false);
    if ((len && buffer_append(&out, line, len) < 0) ||
        frame_write(&out, &message_vocabulary, &request, err) < 0)
        return error_no_memory(err);
    return buffer_send(&out, summons->watch->fd) < 0 || out.len
               ? error_set(err, ECONNRESET, "the guest hung up")
               : 0;
}

/* Never more than the answer, as the connection's own bytes follow it. */
static size_t bytes_wanted(const struct summons *summons) {
    struct bytes in = buffer_bytes(&summons->in);
    uint32_t len;
    if (summons->awaits_line) return 1;
    if (in.len < FRAME_HEADER_BYTES) return FRAME_HEADER_BYTES - in.len;
    memcpy(&len, in.data, sizeof len);
    return FRAME_HEADER_BYTES + (size_t)ntohl(len) - in.len;
}

static int take_verdict(struct summons *summons, struct error *err) {
    AUTO(frame_reader_free) struct frame_reader reader = {0};
    struct message answer;
    if (frame_read(&reader, &summons->in, &message_vocabulary, &answer, err) <= 0 ||
        answer.type != MSG_VERDICT)
        return error_set(err, EPROTO, "the guest did not accept a tunnel");
    if (answer.verdict.error == ECONNREFUSED) {
        error_format(err, ECONNREFUSED, "nothing listens on port %u of the sandbox", summons->port);
        return error_remedy(err, "start a server there, on 127.0.0.1, ::1 or all addresses");
    }
    if (answer.verdict.error == EAGAIN)
        return error_set(err, EAGAIN, "the sandbox has its limit of connections");
    return answer.verdict.error ? error_set(err, ECONNABORTED, "the guest gave the connection up") : 1;
}

/* Returns 1 once the tunnel is open. */
static int read_answer(struct summons *summons, struct error *err) {
    for (size_t wanted; (wanted = bytes_wanted(summons));) {
        if (summons->in.len + wanted > MAX_ANSWER_BYTES)
            return error_set(err, EPROTO, "the guest's answer is too long");
        ssize_t len = buffer_read(&summons->in, summons->watch->fd, wanted);
        if (len < 0 && errno == EAGAIN) return 0;
        if (len <= 0) return error_set(err, ECONNRESET, "the guest hung up");
        struct bytes in = buffer_bytes(&summons->in);
        if (!summons->awaits_line || !in.len || in.data[in.len - 1] != '\n') continue;
        buffer_consume(&summons->in, in.len);
        summons->awaits_line = false;
    }
    return take_verdict(summons, err);
}

static void on_ready(void *data) {
    struct summons *summons = data;
    struct error err;
    int status = summons->has_asked ? read_answer(summons, &err) : ask(summons, &err);
    if (status < 0 && err.code == ECONNRESET && !may_dial(summons->network->sandbox)) {
        hang_up(summons); /* a save has come between */
        list_append(&summons->network->waiting_summonses, &summons->node);
    } else if (status) {
        finish(summons, status < 0 ? &err : NULL);
    }
}

static void dial(struct summons *summons) {
    struct network *network = summons->network;
    const struct link *link = &network->sandbox->link;
    struct error err;
    if (network->sandbox->frames_tunnels && network->framing_count + network->dialled_count >= MAX_FRAMED) {
        finish(summons, &(struct error){EAGAIN, "the sandbox has its limit of connections", ""});
        return;
    }
    int fd = link->cid ? dial_cid(link->cid) : dial_socket(link->socket_path);
    if (fd < 0 || !(summons->watch = watch_open(link->loop, fd, on_ready, summons))) {
        error_format_errno(&err, "dial the guest");
        finish(summons, &err);
        return;
    }
    list_append(&network->dialled_summonses, &summons->node);
    network->dialled_count++;
    summons->has_asked = false;
    watch_for_writing(summons->watch, true);
}

static void fail_all(struct list *summonses, const struct error *err) {
    while (!list_is_empty(summonses)) finish(CONTAINER_OF(summonses->next, struct summons, node), err);
}

static int check_guest(const kiln_sandbox *sandbox, struct error *err) {
    if (sandbox->is_ending) return error_set(err, ESHUTDOWN, "the sandbox has ended");
    if (sandbox->saving.phase == PAUSED) {
        error_format(err, EHOSTDOWN, "the sandbox is paused");
        return error_remedy(err, "resume it");
    }
    if (!sandbox->is_ready || sandbox->can_network) return 0;
    error_format(err, ENOTSUP, "the guest's supervisor lacks the capability \"" CAN_NETWORK "\"");
    return error_remedy(err, "bake the image again with this version of kiln");
}

void summons_serve_all(struct network *network) {
    struct error err;
    if (check_guest(network->sandbox, &err) < 0) {
        fail_all(&network->waiting_summonses, &err);
        fail_all(&network->dialled_summonses, &err);
    }
    for (struct list *node; may_dial(network->sandbox) && network->dialled_count < MAX_TUNNELS_DIALLED &&
                            (node = list_pop(&network->waiting_summonses));)
        dial(CONTAINER_OF(node, struct summons, node));
}

static void on_deadline(void *data) {
    finish(data, &(struct error){ETIMEDOUT, "the guest did not take the connection in time", ""});
}

int summons_start(struct summons *summons, struct network *network, struct error *err) {
    kiln_sandbox *sandbox = network->sandbox;
    if (!(summons->deadline = alarm_open(sandbox->broker->loop, on_deadline, summons)))
        return error_no_memory(err);
    alarm_set(summons->deadline, sandbox->options.silence_ms);
    summons->network = network;
    list_append(&network->waiting_summonses, &summons->node);
    sandbox_wake(sandbox);
    return 0;
}
