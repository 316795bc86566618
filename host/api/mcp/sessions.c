#include "host/api/mcp/sessions.h"

#include "host/api/state.h"
#include "host/disk/members.h"

#define MAX_SESSIONS 65536
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

struct key {
    char text[SESSION_NAME_BYTES + 1 + KEY_NAME_BYTES + 1];
};

static struct key key_of(const char *owner, const char *name) {
    struct key key;
    snprintf(key.text, sizeof key.text, "%s/%s", name, owner);
    return key;
}

bool session_name_is_valid(const char *name) {
    size_t len = strspn(name, NAME_LETTERS);
    return len > 0 && len <= SESSION_NAME_BYTES && !name[len];
}

int session_set(struct api *api, const char *owner, const char *name, const char *sandbox_id,
                struct error *err) {
    json_t *sessions = api->mcp.sessions = OR_DEFAULT(api->mcp.sessions, json_object());
    json_t *id = json_string(sandbox_id); /* which may be the table's own text */
    session_remove(api, owner, name);
    if (json_object_size(sessions) >= MAX_SESSIONS)
        json_object_del(sessions, json_object_iter_key(json_object_iter(sessions)));
    struct key key = key_of(owner, name);
    return json_object_set_new(sessions, key.text, id) < 0 ? error_no_memory(err) : 0;
}

void session_remove(struct api *api, const char *owner, const char *name) {
    struct key key = key_of(owner, name);
    json_object_del(api->mcp.sessions, key.text);
}

void session_let_go(struct api *api, const struct tenant *tenant) {
    struct key key = key_of(tenant->owner, text_at(tenant->wishes.metadata, SESSION_MARK));
    if (says(api->mcp.sessions, key.text, tenant->id)) json_object_del(api->mcp.sessions, key.text);
}

/* Forks bear the mark too, and are younger. */
static const char *find_marked(struct service *service, const char *owner, const char *name) {
    const struct tenant *oldest = NULL;
    LIST_EACH (struct tenant, tenant, &service->tenants, in_service) {
        const char *mark = text_or_null(tenant->wishes.metadata, SESSION_MARK);
        if (mark && strcmp(mark, name) == 0 && strcmp(tenant->owner, owner) == 0 && tenant->started_ms &&
            tenant->state != TENANT_ENDED && (!oldest || tenant->started_ms < oldest->started_ms))
            oldest = tenant;
    }
    return oldest ? oldest->id : NULL;
}

const char *session_find(struct api *api, const char *owner, const char *name) {
    if (!session_name_is_valid(name)) return NULL;
    struct key key = key_of(owner, name);
    struct error ignored;
    const char *id = json_string_value(json_object_get(api->mcp.sessions, key.text))
                         ?: find_marked(&api->service, owner, name);
    if (!id || session_set(api, owner, name, id, &ignored) < 0) return NULL;
    return json_string_value(json_object_get(api->mcp.sessions, key.text));
}
