#include "host/cli/operator/cluster_audit.h"

#include "host/cli/remote/operator.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/cli/whereabouts.h"
#include "host/cluster/identity.h"
#include "host/store/home_file.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"

bool cluster_audit_is_at_hand(const char *home) {
    char path[PATH_MAX];
    struct whereabouts where;
    struct error err;
    if (home_file_path(path, home, NODE_FILE, &err) < 0 || access(path, F_OK) < 0) return false;
    if (whereabouts_of_home(&where, home, 0, &err) == 0) return true;
    say("no server runs here, so only this node's log is searched");
    return false;
}

/* "NODE:ID,...", for the caller to free; or NULL. */
static char *spell_places(json_t *lowest) {
    char *text = NULL;
    size_t len;
    FILE *out = open_memstream(&text, &len);
    const char *node, *comma = "";
    json_t *id;
    json_object_foreach(out ? lowest : NULL, node, id) {
        fprintf(out, "%s%s:%" JSON_INTEGER_FORMAT, comma, node, json_integer_value(id));
        comma = ",";
    }
    if (out) fclose(out);
    return text;
}

static int fetch_page(const struct audit_query *query, uint64_t limit, json_t *lowest, json_t **page,
                      char **silent, struct error *err) {
    json_auto_t *since = query->since_ms ? value_of_time(query->since_ms) : NULL;
    json_auto_t *until = query->until_ms ? value_of_time(query->until_ms) : NULL;
    const struct phrase job = phrase_of_count(query->job), count = phrase_of_count(limit);
    AUTO_FREE char *before = spell_places(lowest);
    AUTO(call_close) struct call call = {0};
    struct seal seal;
    struct request request = {"GET", "/kiln/v1/audit",
                              .query = {{"owner", query->owner},
                                        {"sandbox", query->sandbox},
                                        {"kind", query->kinds},
                                        {"words", query->words},
                                        {"job", job.text},
                                        {"since", json_string_value(since)},
                                        {"until", json_string_value(until)},
                                        {"output", query->with_output ? "true" : NULL},
                                        {"limit", count.text},
                                        {"before", before}}};
    if (!before) return error_no_memory(err);
    if (operator_sign(&request, &seal, err) < 0 || call_start(&call, &request, err) < 0 ||
        call_finish_json(&call, page, err) < 0)
        return -1;
    if (!*silent && call.unreachable[0]) *silent = strdup(call.unreachable);
    return 0;
}

int cluster_audit_search(const struct audit_query *query, bool (*on_event)(void *data, json_t *event),
                         void *data, struct error *err) {
    json_auto_t *latest_first = json_array(), *lowest = json_object();
    AUTO_FREE char *silent = NULL;
    for (uint64_t left = OR_DEFAULT(query->limit, UINT64_MAX); left;) {
        json_auto_t *page = NULL;
        if (fetch_page(query, MIN(left, AUDIT_PAGE), lowest, &page, &silent, err) < 0) return -1;
        for (size_t i = json_array_size(page); i > 0; i--) {
            json_t *event = json_array_get(page, i - 1);
            if (json_array_append(latest_first, event) < 0 ||
                json_object_set(lowest, text_at(event, "node"), json_object_get(event, "id")) < 0)
                return error_no_memory(err);
        }
        bool has_nodes = text_at(json_array_get(page, 0), "node")[0];
        if (json_array_size(page) && !has_nodes)
            return error_set(err, ENOTSUP, "the server is no longer a node; add --local");
        left = has_nodes ? left - MIN(left, json_array_size(page)) : 0;
    }
    for (size_t i = json_array_size(latest_first);
         i > 0 && on_event(data, json_array_get(latest_first, i - 1));)
        i--;
    if (silent) say("warning: the events of these nodes are missing, as they did not answer: %s", silent);
    return 0;
}
