/* A connection's row is written when it opens, so that no crash hides it, and is filled in when it ends. */
#include "host/store/audit.h"

#include "host/store/order.h"
#include "host/store/values.h"
#include <inttypes.h>
#include <string.h>

struct closing_order {
    struct order order;
    const char *sandbox, *detail;
    uint64_t id;
    int64_t now_ms;
};

/* Ids begin again after a restart, so the latest is the one. */
static void close_row(struct order *order, struct database *database) {
    const struct closing_order *closing = (struct closing_order *)order;
    database_run(
        database,
        "UPDATE events SET ended_ms = max(?3, time_ms), detail = ?4 WHERE id = (SELECT id FROM events "
        "INDEXED BY events_by_sandbox WHERE sandbox = ?1 AND kind = '" CONNECTION_KIND "' AND "
        "detail ->> 'action' = 'connect' AND detail ->> 'id' = ?2 ORDER BY id DESC LIMIT 1)",
        SQL_ARGUMENTS(SQL_TEXT(closing->sandbox), SQL_NUMBER(closing->id), SQL_NUMBER(closing->now_ms),
                      SQL_TEXT(closing->detail)));
}

static void order_closing(struct clerk *clerk, const char *sandbox,
                          const struct kiln_connection *connection) {
    static const struct order_kind kind = {.carry_out = close_row};
    struct closing_order *closing = order_make(clerk, &kind, sizeof *closing, NULL, NULL);
    if (!closing) return;
    json_auto_t *detail = value_of_connection(connection);
    json_auto_t *masked = mask_json(clerk_mask(clerk, sandbox), detail);
    closing->sandbox = order_keep(&closing->order, sandbox);
    closing->detail = OR_DEFAULT(order_keep_json(&closing->order, masked), "{}");
    closing->id = connection->id;
    closing->now_ms = time_now_ms();
    order_give(clerk, &closing->order);
}

void audit_connection(struct clerk *clerk, struct audit_event who, const struct kiln_connection *connection) {
    char text[320];
    if (connection->unreported) {
        snprintf(text, sizeof text, "%" PRIu64 " connections were refused unseen, for coming too fast",
                 connection->unreported);
        who.kind = "gap";
        who.text = text;
        who.detail = json_pack("{so}", "left_out", value_of_count(connection->unreported));
        audit_record(clerk, &who);
    }
    if (connection->passage == KILN_DISCONNECTED) {
        order_closing(clerk, who.sandbox, connection);
        return;
    }
    connection_target(text, sizeof text, connection);
    who.kind = CONNECTION_KIND;
    who.text = text;
    who.detail = value_of_connection(connection);
    audit_record(clerk, &who);
}
