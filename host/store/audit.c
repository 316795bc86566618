/* Orders that begin and end the audit log's events. */
#include "host/store/audit.h"

#include "host/store/order.h"
#include "host/store/spans.h"
#include "host/store/values.h"
#include "protocol/base/text.h"
#include <string.h>

#define TEXT_BYTES (16 * KIB) /* the detail holds the whole of a longer command */

struct event_order {
    struct order order;
    struct audit_event event; /* without its detail */
    const char *detail;
    int64_t now_ms;
};

static void insert_event(struct order *order, struct database *database) {
    const struct event_order *record = (struct event_order *)order;
    const struct audit_event *event = &record->event;
    database_run(database,
                 "INSERT INTO events (time_ms, is_span, ended_ms, is_guests_word, kind, owner, actor, "
                 "sandbox, job, text, detail) "
                 "VALUES (?1, ?2, iif(?2, NULL, ?1), ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT DO NOTHING",
                 SQL_ARGUMENTS(SQL_NUMBER(record->now_ms), SQL_NUMBER(event->is_open),
                               SQL_NUMBER(event->is_guests_word), SQL_TEXT(event->kind),
                               SQL_TEXT(event->owner), SQL_TEXT(event->actor), SQL_TEXT(event->sandbox),
                               SQL_NUMBER(event->job), SQL_TEXT(event->text), SQL_TEXT(record->detail)));
}

static void end_event(struct order *order, struct database *database) {
    const struct event_order *end = (struct event_order *)order;
    spans_end(database, end->event.sandbox, end->event.job, end->detail, end->now_ms);
    if (end->event.job == 0) spans_end_all(database, end->event.sandbox, end->now_ms);
}

static const char *keep_escaped(struct order *order, const struct mask *mask, const char *text) {
    AUTO_FREE char *masked = text && mask ? strdup(text) : NULL;
    if (masked) mask_text(mask, masked);
    if (mask) text = masked;
    if (!text) return NULL;
    char escaped[TEXT_BYTES];
    text_escape(escaped, sizeof escaped, text, strlen(text), TEXT_KEEP_LINES);
    return order_keep(order, escaped);
}

static void give_order(struct clerk *clerk, const struct order_kind *kind, const struct audit_event *event) {
    const struct mask *mask = clerk_mask(clerk, event->sandbox);
    json_auto_t *given = event->detail, *detail = mask ? mask_json(mask, given) : json_incref(given);
    struct event_order *made = order_make(clerk, kind, sizeof *made, NULL, NULL);
    if (!made) return;
    struct order *order = &made->order;
    made->now_ms = time_now_ms();
    made->detail = OR_DEFAULT(order_keep_json(order, detail), "{}");
    made->event = (struct audit_event){
        .job = event->job, .is_open = event->is_open, .is_guests_word = event->is_guests_word};
    made->event.kind = order_keep(order, event->kind);
    made->event.owner = order_keep(order, event->owner);
    made->event.actor = order_keep(order, event->actor);
    made->event.sandbox = order_keep(order, event->sandbox);
    made->event.text = keep_escaped(order, mask, event->text);
    order_give(clerk, order);
}

void audit_record(struct clerk *clerk, const struct audit_event *event) {
    static const struct order_kind recording = {.carry_out = insert_event};
    give_order(clerk, &recording, event);
}

void audit_end(struct clerk *clerk, const char *sandbox, uint64_t job, json_t *detail) {
    static const struct order_kind ending = {.carry_out = end_event};
    give_order(clerk, &ending, &(struct audit_event){.sandbox = sandbox, .job = job, .detail = detail});
    if (job == 0) clerk_drop_mask(clerk, sandbox);
}

void audit_mask(struct clerk *clerk, const char *sandbox, const char *value) {
    if (clerk_add_to_mask(clerk, sandbox, value, false) < 0) clerk_complain(clerk, &NO_MEMORY);
}

void audit_mask_lent(struct clerk *clerk, const char *sandbox, const char *value) {
    if (clerk_add_to_mask(clerk, sandbox, value, true) < 0) clerk_complain(clerk, &NO_MEMORY);
}
