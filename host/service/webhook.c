/* The first letter of the queue is the one being sent. It leaves when it is taken, is refused for good, or
 * has had all its tries. */
#include "host/service/webhook.h"

#include "host/http/client.h"
#include "host/store/home_file.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include "protocol/base/utf8.h"
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <string.h>

#define SECRET_FILE "webhook-secret"
#define LEAST_SECRET_BYTES 16
#define MOST_SECRET_BYTES 1024
#define ID_BYTES 32
#define MAX_LETTERS 1000
#define MAX_QUEUED_BYTES (8 * MIB)
#define MAX_TRIES 8
#define FIRST_RETRY_MS 500ULL /* and then twice as long each time */
#define PATIENCE_MS 10000
#define LAST_LETTERS_MS 2000

struct letter {
    struct list in_queue;
    char id[ID_BYTES + 1], *body;
    size_t len;
    unsigned tries;
    bool is_routine;
};

struct webhook {
    struct service *service;
    char secret[sizeof UTF8_MARK + MOST_SECRET_BYTES + 2];
    struct list queue;
    size_t count, bytes;
    struct fetch *fetch;
    int status;
    struct alarm *alarm;   /* for the next try, or the end of this one's patience */
    struct alarm *closing; /* NULL until the service closes */
    bool is_failing, is_dropping;
};

static struct letter *first_of(struct webhook *webhook) {
    return CONTAINER_OF(webhook->queue.next, struct letter, in_queue);
}

static void discard(struct webhook *webhook, struct letter *letter, enum letter_fate outcome) {
    webhook->service->counters.deliveries[outcome]++;
    webhook->count--;
    webhook->bytes -= letter->len;
    list_remove(&letter->in_queue);
    free(letter->body);
    free(letter);
}

static void webhook_free(void *data) {
    struct webhook *webhook = data;
    struct service *service = webhook->service;
    if (webhook->count)
        service_note(service, "warning: %zu events did not reach the webhook", webhook->count);
    if (webhook->fetch) fetch_cancel(webhook->fetch);
    LIST_EACH (struct letter, letter, &webhook->queue, in_queue) discard(webhook, letter, DROPPED);
    alarm_close(&webhook->alarm);
    alarm_close(&webhook->closing);
    explicit_bzero(webhook->secret, sizeof webhook->secret);
    free(TAKE(service->webhook));
    service_release(service);
}

/* ---- Sending ---- */

static void conclude_try(struct webhook *webhook, const char *trouble, bool is_final) {
    struct letter *letter = first_of(webhook);
    webhook->fetch = NULL;
    if (trouble && !webhook->is_failing)
        service_note(webhook->service, "warning: the webhook fails: %s", trouble);
    webhook->is_failing = trouble;
    if (trouble && !is_final && ++letter->tries < MAX_TRIES) {
        webhook->service->counters.deliveries[RETRIED]++;
        alarm_set(webhook->alarm, FIRST_RETRY_MS << (letter->tries - 1));
        return;
    }
    discard(webhook, letter, trouble ? GIVEN_UP : DELIVERED);
    webhook->is_dropping &= webhook->count > 0;
    alarm_set(webhook->alarm, 0);
}

static void on_head(void *data, int status, const struct http_header *headers) {
    (void)headers;
    ((struct webhook *)data)->status = status;
}

static size_t on_body(void *data, struct bytes bytes) {
    (void)data;
    return bytes.len;
}

/* A status settles it, whatever becomes of the reply's body. */
static void on_done(void *data, const struct error *failure) {
    struct webhook *webhook = data;
    int status = webhook->status;
    char words[32];
    snprintf(words, sizeof words, "it answered %d", status);
    if (failure && !status)
        conclude_try(webhook, failure->message, false);
    else
        conclude_try(webhook, status / 100 == 2 ? NULL : words,
                     status < 500 && status != 408 && status != 429);
}

/* The time is signed too, so that a receiver can refuse a replay. */
static int sign(const struct webhook *webhook, const char *time, const struct letter *letter, char *out,
                struct error *err) {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    AUTO(buffer_free) struct buffer text = {0};
    if (buffer_append(&text, time, strlen(time)) < 0 || buffer_append(&text, ".", 1) < 0 ||
        buffer_append(&text, letter->body, letter->len) < 0 ||
        !HMAC(EVP_sha256(), webhook->secret, (int)strlen(webhook->secret), buffer_bytes(&text).data, text.len,
              digest, NULL))
        return error_no_memory(err);
    text_hex(stpcpy(out, "sha256="), digest, sizeof digest);
    return 0;
}

static int post(struct webhook *webhook, const struct letter *letter, struct error *err) {
    const struct terms *terms = webhook->service->terms;
    char time[24], signature[sizeof "sha256=" + 2 * (size_t)SHA256_DIGEST_LENGTH];
    snprintf(time, sizeof time, "%" PRId64, time_now_ms() / 1000);
    if (sign(webhook, time, letter, signature, err) < 0) return -1;
    const struct fetch_options options = {
        "POST",
        terms->watching.webhook,
        terms->authority,
        HTTP_HEADERS({"Content-Type", "application/json"}, {"Kiln-Event-Id", letter->id},
                     {"Kiln-Timestamp", time}, {"Kiln-Signature", signature}),
        {(const uint8_t *)letter->body, letter->len},
        .on_head = on_head,
        .on_body = on_body,
        .on_done = on_done,
        .data = webhook};
    webhook->status = 0;
    return fetch_start(webhook->service->loop, &options, &webhook->fetch, err);
}

static void on_alarm(void *data) {
    struct webhook *webhook = data;
    struct error err;
    if (webhook->fetch) {
        fetch_cancel(webhook->fetch);
        on_done(webhook, &(struct error){ETIMEDOUT, "it did not answer in time", ""});
    } else if (webhook->count == 0) {
        if (webhook->closing) webhook_free(webhook);
    } else if (post(webhook, first_of(webhook), &err) < 0) {
        conclude_try(webhook, err.message, err.code == EINVAL);
    } else {
        alarm_set(webhook->alarm, PATIENCE_MS);
    }
}

/* ---- The queue ---- */

/* Any owner can make sandboxes' events as fast as it likes, so those give way before alerts do. */
static struct letter *least_missed(struct webhook *webhook) {
    struct letter *first = first_of(webhook);
    LIST_EACH (struct letter, letter, &webhook->queue, in_queue)
        if (letter != first && letter->is_routine) return letter;
    return CONTAINER_OF(first->in_queue.next, struct letter, in_queue);
}

static void enqueue(struct webhook *webhook, const json_t *event, const char *id, bool is_routine) {
    struct letter *letter = calloc(1, sizeof *letter);
    if (!letter || !(letter->body = json_dumps(event, JSON_COMPACT))) {
        free(letter);
        webhook->service->counters.deliveries[DROPPED]++;
        return;
    }
    snprintf(letter->id, sizeof letter->id, "%s", id);
    letter->len = strlen(letter->body);
    letter->is_routine = is_routine;
    list_append(&webhook->queue, &letter->in_queue);
    webhook->bytes += letter->len;
    if (webhook->count++ == 0) alarm_set(webhook->alarm, 0);
    while (webhook->count > MAX_LETTERS || (webhook->count > 1 && webhook->bytes > MAX_QUEUED_BYTES)) {
        if (!webhook->is_dropping)
            service_note(webhook->service, "warning: the webhook is too far behind, and loses events");
        webhook->is_dropping = true;
        discard(webhook, least_missed(webhook), DROPPED);
    }
}

void webhook_send(struct service *service, const char *type, json_t *data) {
    json_auto_t *given = data;
    void (*on_event)(const json_t *event) = service->terms->watching.on_event;
    char id[ID_BYTES + 1];
    struct error err;
    if ((!service->webhook && !on_event) || random_text(id, sizeof id, &err) < 0) return;
    json_auto_t *event = json_pack("{ss ss so sO}", "id", id, "type", type, "time",
                                   value_of_time(time_now_ms()), "data", given);
    if (event && on_event) on_event(event);
    if (service->webhook) enqueue(service->webhook, event, id, text_starts_with(type, "sandbox."));
}

size_t webhook_backlog(const struct service *service) {
    return service->webhook ? service->webhook->count : 0;
}

/* ---- Opening and closing ---- */

static int provide_secret(const char *home, char path[static PATH_MAX], struct error *err) {
    char secret[2 * ID_BYTES + 1];
    if (home_file_path(path, home, SECRET_FILE, err) < 0) return -1;
    if (access(path, F_OK) == 0) return 0;
    return random_text(secret, sizeof secret, err) < 0 ? -1
                                                       : home_file_replace(home, SECRET_FILE, secret, err);
}

static int read_secret(struct webhook *webhook, struct error *err) {
    char own[PATH_MAX];
    const char *path = OR_DEFAULT(webhook->service->terms->watching.secret_file, &own[0]);
    if (path == own && provide_secret(kiln_broker_home(webhook->service->broker), own, err) < 0) return -1;
    if (read_text_at(AT_FDCWD, path, webhook->secret, sizeof webhook->secret) < 0) {
        error_format_errno(err, "read the webhook's secret from %s", path);
    } else {
        const char *line = webhook->secret;
        if (text_starts_with(line, UTF8_MARK)) line += strlen(UTF8_MARK);
        size_t len = strcspn(line, "\r\n");
        memmove(webhook->secret, line, len);
        webhook->secret[len] = '\0';
        if (len >= LEAST_SECRET_BYTES && len <= MOST_SECRET_BYTES) return 0;
        error_format(err, EINVAL, "the first line of %s must have %d to %d bytes", path, LEAST_SECRET_BYTES,
                     MOST_SECRET_BYTES);
    }
    return error_remedy(err, "put the output of `openssl rand -hex 32` there");
}

int webhook_open(struct service *service, struct error *err) {
    if (!service->terms->watching.webhook) return 0;
    struct webhook *webhook = service->webhook = calloc(1, sizeof *webhook);
    if (!webhook) return error_no_memory(err);
    webhook->service = service;
    service_hold(service);
    list_init(&webhook->queue);
    webhook->alarm = alarm_open(service->loop, on_alarm, webhook);
    return webhook->alarm ? read_secret(webhook, err) : error_no_memory(err);
}

void webhook_close(struct service *service) {
    struct webhook *webhook = service->webhook;
    if (!webhook) return;
    if (webhook->count && (webhook->closing = alarm_open(service->loop, webhook_free, webhook)))
        alarm_set(webhook->closing, LAST_LETTERS_MS);
    else
        webhook_free(webhook);
}
