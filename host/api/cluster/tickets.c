#include "host/api/cluster/tickets.h"

#include "host/api/cluster/line.h"
#include "host/api/cluster/roster.h"
#include "protocol/base/cleanup.h"

#define MAX_TICKETS 4096

struct notice {
    struct node *node;
    char ticket[TICKET_BYTES + 1];
};

void ticket_call_off(struct node *node, const char *peer, const char *ticket) {
    json_t *tickets = node->called_off;
    if (json_object_size(tickets) >= MAX_TICKETS)
        json_object_del(tickets, json_object_iter_key(json_object_iter(tickets)));
    json_object_set_new(tickets, ticket, json_string(peer));
}

static void on_answer(void *data, const struct peer_answer *answer) {
    AUTO_FREE struct notice *notice = data;
    if (answer->failure) ticket_call_off(notice->node, answer->peer, notice->ticket);
}

static bool send_notice(struct node *node, const char *peer, const char *ticket) {
    AUTO_FREE struct notice *notice = malloc(sizeof *notice);
    char target[sizeof PEER_PATH "/tickets/" + TICKET_BYTES];
    if (!notice) return false;
    notice->node = node;
    snprintf(notice->ticket, sizeof notice->ticket, "%s", ticket);
    snprintf(target, sizeof target, PEER_PATH "/tickets/%s", notice->ticket);
    const struct question question = {peer, "DELETE", target, .patience_ms = node->membership.lease_ms};
    return inquiry_start(node, &question, on_answer, notice, &(struct error){0}) && TAKE(notice);
}

void tickets_review(struct node *node) {
    const char *ticket;
    json_t *value;
    void *next;
    json_object_foreach_safe(node->called_off, next, ticket, value) {
        const char *peer = json_string_value(value);
        struct error err;
        if (roster_check(node, peer, &err) == 0 ? send_notice(node, peer, ticket) : err.code == ENOENT)
            json_object_del(node->called_off, ticket);
    }
}
