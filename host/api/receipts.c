#include "host/api/call.h"
#include "host/api/state.h"
#include "host/api/verdict.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <openssl/sha.h>
#include <search.h>
#include <string.h>

#define KIND "receipt"
#define DOCUMENT_FORMAT 1
#define MAX_KEY_BYTES 256
#define MAX_WAITERS 256
#define MAX_RECEIPTS 100000
#define MAX_BYTES (64 * MIB)
#define MAX_AGE_MS (24 * 3600 * 1000LL)
#define DIGEST_BYTES (2 * SHA256_DIGEST_LENGTH + 1)

struct receipt {
    char id[DIGEST_BYTES]; /* of owner and key; first, for the tree */
    char request[DIGEST_BYTES];
    int status; /* 0 while the first call is under way */
    char *reply;
    int64_t time_ms;
    struct list in_settled, waiters;
    size_t waiter_count;
};

static int compare_ids(const void *one, const void *other) {
    return strcmp(one, other);
}

static void receipt_free(void *data) {
    struct receipt *receipt = data;
    free(receipt->reply);
    free(receipt);
}

static struct receipt *receipt_new(struct receipts *receipts, const char *id, const char *request) {
    struct receipt *receipt = calloc(1, sizeof *receipt);
    if (!receipt) return NULL;
    snprintf(receipt->id, sizeof receipt->id, "%s", id);
    snprintf(receipt->request, sizeof receipt->request, "%s", request);
    list_init(&receipt->waiters);
    if (tsearch(receipt, &receipts->by_id, compare_ids)) return receipt;
    free(receipt);
    return NULL;
}

static void discard(struct receipts *receipts, struct receipt *receipt) {
    tdelete(receipt, &receipts->by_id, compare_ids);
    receipt_free(receipt);
}

/* Takes the reply. */
static void keep(struct receipts *receipts, struct receipt *receipt, int status, char *reply,
                 int64_t time_ms) {
    receipt->status = status;
    receipt->reply = reply;
    receipt->time_ms = time_ms;
    list_append(&receipts->settled, &receipt->in_settled);
    receipts->count++;
    receipts->bytes += strlen(reply);
}

static void prune(struct receipts *receipts) {
    LIST_EACH (struct receipt, oldest, &receipts->settled, in_settled) {
        if (receipts->count <= MAX_RECEIPTS && receipts->bytes <= MAX_BYTES &&
            time_now_ms() - oldest->time_ms < MAX_AGE_MS)
            return;
        list_remove(&oldest->in_settled);
        receipts->count--;
        receipts->bytes -= strlen(oldest->reply);
        clerk_remove(receipts->clerk, KIND, oldest->id, NULL, NULL);
        discard(receipts, oldest);
    }
}

int receipts_open(struct receipts *receipts, struct clerk *clerk, struct error *err) {
    *receipts = (struct receipts){.clerk = clerk};
    list_init(&receipts->settled);
    json_auto_t *documents = clerk_load(clerk, KIND, err);
    for (size_t i = 0; i < json_array_size(documents); i++) {
        const char *id, *request, *reply;
        json_int_t time_ms;
        int format, status;
        if (json_unpack(json_array_get(documents, i), "{si ss ss si ss sI}", "format", &format, "id", &id,
                        "request", &request, "status", &status, "reply", &reply, "time_ms", &time_ms) < 0 ||
            format != DOCUMENT_FORMAT)
            return error_set(err, ENOTSUP, "the database has a receipt that needs a later kiln");
        AUTO_FREE char *copy = strdup(reply);
        struct receipt *receipt = copy ? receipt_new(receipts, id, request) : NULL;
        if (!receipt) return error_no_memory(err);
        keep(receipts, receipt, status, TAKE(copy), time_ms);
    }
    return documents ? 0 : -1;
}

void receipts_close(struct receipts *receipts) {
    tdestroy(receipts->by_id, receipt_free);
}

/* ---- Calls ---- */

/* Takes the value. */
static int digest_of(json_t *value, char hex[static DIGEST_BYTES]) {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS);
    json_decref(value);
    if (!text) return -1;
    SHA256((const uint8_t *)text, strlen(text), digest);
    text_hex(hex, digest, sizeof digest);
    return 0;
}

static void repeat(struct call *call, const struct receipt *receipt) {
    json_auto_t *reply = json_loads(receipt->reply, 0, NULL);
    if (call->route->repeat)
        call->route->repeat(call, reply);
    else if (receipt->status == 204)
        call_confirm(call);
    else
        call_reply(call, receipt->status, json_incref(reply));
}

static void join(struct call *call, struct receipt *receipt, const char *request) {
    if (strcmp(receipt->request, request) != 0)
        call_refuse(call, EREUSED_KEY,
                    "this Idempotency-Key was used for a different request; give each its own");
    else if (receipt->status)
        repeat(call, receipt);
    else if (receipt->waiter_count++ >= MAX_WAITERS)
        call_refuse(call, EAGAIN, "too many calls with this Idempotency-Key are waiting for the first");
    else
        list_append(&receipt->waiters, &call_hold(call)->in_receipt);
}

void receipt_consult(struct call *call, call_step *then) {
    struct receipts *receipts = &call->api->receipts;
    const char *key = call->dialect >= UNARY ? NULL : http_header(call->exchange, "Idempotency-Key");
    char id[DIGEST_BYTES], request[DIGEST_BYTES];
    if (!key || !key[0] || call->receipt) {
        then(call);
        return;
    }
    if (strlen(key) > MAX_KEY_BYTES) {
        call_refuse(call, EINVAL, "an Idempotency-Key may have at most %d bytes", MAX_KEY_BYTES);
        return;
    }
    if (digest_of(json_pack("[so]", call->caller.owner, value_of_escaped(key)), id) < 0 ||
        digest_of(json_pack("[oO]", value_of_escaped(http_path(call->exchange)), call->body), request) < 0) {
        call_fail(call, &NO_MEMORY);
        return;
    }
    prune(receipts);
    call->next = then;
    struct receipt **found = tfind(id, &receipts->by_id, compare_ids);
    if (found)
        join(call, *found, request);
    else if ((call->receipt = receipt_new(receipts, id, request)))
        then(call);
    else
        call_fail(call, &NO_MEMORY);
}

void receipt_settle(struct call *call, int status, const json_t *reply) {
    struct receipts *receipts = &call->api->receipts;
    struct receipt *receipt = TAKE(call->receipt);
    if (!receipt) return;
    struct list waiters;
    list_move(&receipt->waiters, &waiters);
    char *text = status / 100 != 2 ? NULL : reply ? json_dumps(reply, JSON_COMPACT) : strdup("");
    if (text) {
        keep(receipts, receipt, status, text, time_now_ms());
        clerk_put(receipts->clerk, KIND, receipt->id,
                  json_pack("{si ss ss si ss sI}", "format", DOCUMENT_FORMAT, "id", receipt->id, "request",
                            receipt->request, "status", status, "reply", text, "time_ms",
                            (json_int_t)receipt->time_ms),
                  NULL, NULL);
    } else {
        discard(receipts, receipt);
    }
    for (struct list *node; (node = list_pop(&waiters));) {
        struct call *waiter = CONTAINER_OF(node, struct call, in_receipt);
        if (call_is_open(waiter)) receipt_consult(waiter, waiter->next);
        call_release(waiter);
    }
}
