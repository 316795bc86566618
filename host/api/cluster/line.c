#include "host/api/cluster/line.h"

#include "host/api/cluster/roster.h"
#include "protocol/base/cleanup.h"

#define MAX_ANSWER_BYTES (128 * MIB)

int line_open(struct line *line, struct node *node, const char *peer, struct fetch_options options,
              struct fetch **fetch, struct error *err) {
    if (roster_check(node, peer, err) < 0) return -1;
    if (node->line_count >= node->max_lines) {
        error_format(err, EAGAIN, "the node %s has too many requests to other nodes open", node->name);
        return error_remedy(err, "try again shortly, or raise its --max-connections");
    }
    AUTO_FREE char *url = NULL;
    if (asprintf(&url, "%s%s", roster_address(node, peer), options.url) < 0) {
        url = NULL;
        return error_no_memory(err);
    }
    options.url = url;
    options.tls = node->tls;
    if (fetch_start(node->service->loop, &options, fetch, err) < 0) return -1;
    *line = (struct line){.node = node, .fetch = fetch, options.on_done, options.data};
    snprintf(line->peer, sizeof line->peer, "%s", peer);
    list_append(&node->lines, &line->in_node);
    node->line_count++;
    return 0;
}

const struct error *line_end(struct line *line, const struct error *failure, struct error *why) {
    if (list_is_linked(&line->in_node)) line->node->line_count--;
    list_remove(&line->in_node);
    *line->fetch = NULL;
    if (!failure || failure->code == ENOT_SERVING) return failure;
    error_format(why, ENOT_SERVING, "the node %s is unreachable: %.600s", line->peer, failure->message);
    error_format_remedy(why, "what it has comes back when it does");
    return why;
}

void line_cancel(struct line *line) {
    if (!list_is_linked(&line->in_node)) return;
    if (*line->fetch) fetch_cancel(*line->fetch);
    line_end(line, NULL, NULL);
}

/* The end of one may end others. */
void lines_review(struct node *node) {
    struct list lines;
    list_move(&node->lines, &lines);
    for (struct list *link; (link = list_pop(&lines));) {
        struct line *line = CONTAINER_OF(link, struct line, in_node);
        struct error why;
        list_append(&node->lines, link);
        if (roster_check(node, line->peer, &why) == 0) continue;
        line_cancel(line);
        line->on_done(line->data, &why);
    }
}

/* ---- Inquiries ---- */

struct inquiry {
    struct line line;
    struct fetch *fetch;
    struct alarm *deadline;
    struct error lapse; /* for that to report */
    answered *then;
    void *data;

    int status;
    char *retry_after, *should_retry;
    struct buffer received;
};

void inquiry_cancel(struct inquiry **owned) {
    AUTO_FREE struct inquiry *inquiry = TAKE(*owned);
    if (!inquiry) return;
    line_cancel(&inquiry->line);
    alarm_close(&inquiry->deadline);
    buffer_free(&inquiry->received);
    free(inquiry->retry_after);
    free(inquiry->should_retry);
}

static char *copy_header(const struct http_header *headers, const char *name) {
    const char *value = http_find_header(headers, name);
    return value ? strdup(value) : NULL;
}

static void on_head(void *data, int status, const struct http_header *headers) {
    struct inquiry *inquiry = data;
    inquiry->status = status;
    inquiry->retry_after = copy_header(headers, "Retry-After");
    inquiry->should_retry = copy_header(headers, "Should-Retry");
}

static size_t on_body(void *data, struct bytes bytes) {
    struct inquiry *inquiry = data;
    if (inquiry->received.len <= MAX_ANSWER_BYTES &&
        buffer_append(&inquiry->received, bytes.data, bytes.len) == 0)
        return bytes.len;
    inquiry->lapse = (struct error){ENOBUFS, "its answer is too large", ""};
    alarm_set(inquiry->deadline, 0);
    return 0;
}

static void on_done(void *data, const struct error *failure) {
    AUTO(inquiry_cancel) struct inquiry *inquiry = data;
    struct bytes text = buffer_bytes(&inquiry->received);
    struct error why;
    json_auto_t *body = failure ? NULL : json_loadb((const char *)text.data, text.len, JSON_ALLOW_NUL, NULL);
    struct peer_answer answer = {
        inquiry->line.peer,    failure ? 0 : inquiry->status,          body, text.len, inquiry->retry_after,
        inquiry->should_retry, line_end(&inquiry->line, failure, &why)};
    if (failure) roster_suspect(inquiry->line.node, answer.peer, false);
    if (!failure && answer.status / 100 != 2) {
        error_format(&why, EPROTO, "the node %s says: %.600s", answer.peer,
                     text_at(body, "message")[0] ? text_at(body, "message") : "no");
        answer.failure = &why;
    }
    inquiry->then(inquiry->data, &answer);
}

static void on_deadline(void *data) {
    struct inquiry *inquiry = data;
    line_cancel(&inquiry->line);
    on_done(inquiry, &inquiry->lapse);
}

struct inquiry *inquiry_start(struct node *node, const struct question *question, answered *then, void *data,
                              struct error *err) {
    AUTO(inquiry_cancel) struct inquiry *inquiry = calloc(1, sizeof *inquiry);
    AUTO_FREE char *text = question->body ? json_dumps(question->body, JSON_COMPACT) : strdup("");
    *err = NO_MEMORY;
    if (!inquiry || !text) return NULL;
    *inquiry = (struct inquiry){.deadline = alarm_open(node->service->loop, on_deadline, inquiry),
                                {ETIMEDOUT, "it did not answer in time", ""},
                                then,
                                data};
    const struct fetch_options options = {
        question->method,   question->target, .headers = question->headers, bytes_of_text(text),
        .on_head = on_head, on_body,          .on_done = on_done,           .data = inquiry};
    if (!inquiry->deadline ||
        line_open(&inquiry->line, node, question->peer, options, &inquiry->fetch, err) < 0)
        return NULL;
    if (question->patience_ms) alarm_set(inquiry->deadline, question->patience_ms);
    return TAKE(inquiry);
}

void call_reply_as(struct call *call, const struct peer_answer *answer) {
    if (!answer->body) return call_fail(call, answer->failure ?: &NO_MEMORY);
    call_reply_with(
        call, answer->status,
        HTTP_HEADERS({"Retry-After", answer->retry_after}, {"Should-Retry", answer->should_retry}),
        json_incref(answer->body));
}
