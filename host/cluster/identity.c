#include "host/cluster/identity.h"

#include "host/disk/document.h"
#include "host/store/home_file.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>

#define FORMAT 1
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

static int take_name(struct identity *identity, const char *name, struct error *err) {
    size_t len = strspn(name, NAME_LETTERS);
    snprintf(identity->name, sizeof identity->name, "%.*s", NODE_NAME_BYTES, name);
    if (len && len <= NODE_NAME_BYTES && !name[len] && !strchr(".-", name[0])) return 0;
    error_format(err, EINVAL, "'%.100s' cannot name a node", name);
    return error_remedy(err, "give a --node-name of up to %d letters, digits, '.', '_' and '-'",
                        NODE_NAME_BYTES);
}

/* Under another name, the sandboxes that are here would stay another node's. */
int identity_take(struct identity *identity, const char *home, const char *name, struct error *err) {
    char path[PATH_MAX], host[HOST_NAME_MAX + 1] = "";
    json_auto_t *known = NULL;
    uint64_t random;
    if (home_file_path(path, home, NODE_FILE, err) < 0) return -1;
    if (document_load(&known, path, FORMAT, err) == 0) {
        snprintf(identity->home_id, sizeof identity->home_id, "%s", text_at(known, "home"));
        if (!name || says(known, "name", name)) return take_name(identity, text_at(known, "name"), err);
        error_format(err, EINVAL, "this node is called %.100s", text_at(known, "name"));
        return error_remedy(
            err, "to rename it, run `kiln node rm` with that name on another node, and remove " NODE_FILE
                 " from this KILN_HOME");
    }
    if (err->code != ENOENT) return -1;
    if (gethostname(host, sizeof host) < 0 || getentropy(&random, sizeof random) < 0)
        return error_errno(err, "name this node");
    if (take_name(identity, OR_DEFAULT(name, host), err) < 0) return -1;
    snprintf(identity->home_id, sizeof identity->home_id, "%016" PRIx64, random);
    json_auto_t *made =
        json_pack("{si ss ss}", "format", FORMAT, "name", identity->name, "home", identity->home_id);
    AUTO_FREE char *text = json_dumps(made, JSON_INDENT(2));
    return text ? home_file_replace(home, NODE_FILE, text, err) : error_no_memory(err);
}
