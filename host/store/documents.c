/* The clerk's documents. */
#include "host/store/order.h"

struct document_order {
    struct order order;
    const char *kind, *id;
    const char *body; /* NULL to remove it */
};

static void write_document(struct order *order, struct database *database) {
    const struct document_order *document = (struct document_order *)order;
    if (document->body)
        database_run(
            database,
            "INSERT INTO documents (kind, id, body) VALUES (?1, ?2, ?3) "
            "ON CONFLICT (kind, id) DO UPDATE SET body = ?3",
            SQL_ARGUMENTS(SQL_TEXT(document->kind), SQL_TEXT(document->id), SQL_TEXT(document->body)));
    else
        database_run(database, "DELETE FROM documents WHERE kind = ?1 AND id = ?2",
                     SQL_ARGUMENTS(SQL_TEXT(document->kind), SQL_TEXT(document->id)));
}

static struct document_order *make_order(struct clerk *clerk, const char *kind, const char *id,
                                         clerk_done *done, void *data) {
    static const struct order_kind writing = {.carry_out = write_document};
    struct document_order *document = order_make(clerk, &writing, sizeof *document, done, data);
    if (!document) return NULL;
    document->kind = order_keep(&document->order, kind);
    document->id = order_keep(&document->order, id);
    return document;
}

void clerk_put(struct clerk *clerk, const char *kind, const char *id, json_t *document, clerk_done *done,
               void *data) {
    json_auto_t *body = document;
    struct document_order *put = make_order(clerk, kind, id, done, data);
    if (!put) return;
    put->body = order_keep_json(&put->order, body);
    if (!body) put->order.failure = NO_MEMORY; /* which is why the caller could not make it */
    order_give(clerk, &put->order);
}

void clerk_remove(struct clerk *clerk, const char *kind, const char *id, clerk_done *done, void *data) {
    struct document_order *removal = make_order(clerk, kind, id, done, data);
    if (removal) order_give(clerk, &removal->order);
}

static json_t *read_documents(struct database *database, const char *kind) {
    json_t *documents = json_array();
    if (!documents) database_fail(database, &NO_MEMORY);
    AUTO(rows_close)
    struct rows rows = database_ask(database, "SELECT body FROM documents WHERE kind = ?1 ORDER BY number",
                                    SQL_ARGUMENTS(SQL_TEXT(kind)));
    while (rows_next(&rows))
        if (json_array_append_new(documents, rows_object(&rows, 0)) < 0) database_fail(database, &NO_MEMORY);
    return documents;
}

json_t *clerk_load(struct clerk *clerk, const char *kind, struct error *err) {
    AUTO(database_close) struct database database;
    if (clerk_connect(clerk, &database, err) < 0) return NULL;
    json_auto_t *documents = read_documents(&database, kind);
    return database_check(&database, err) < 0 ? NULL : TAKE(documents);
}
