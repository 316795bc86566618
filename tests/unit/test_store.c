/* The clerk keeps what it is given, finds it again, stays within its limits, and opens released formats. */
#include "host/store/audit.h"
#include "host/store/database.h"
#include "host/store/order.h"
#include "host/store/search.h"
#include "host/store/values.h"
#include "tests/support/rig.h"
#include <sys/resource.h>
#include <sys/stat.h>

#define SAMPLE "tests/unit/home-1"
#define CAP_BYTES (64 * KIB)
#define DAY_MS (24 * 3600 * 1000LL)

static struct {
    uv_loop_t loop;
    char home[32];
    struct clerk *clerk;
    struct error complaint; /* the latest */
} store;

struct answer {
    size_t calls;
    json_t *result;
    struct error failure;
};

static void on_answer(void *data, json_t *result, const struct error *failure) {
    struct answer *answer = data;
    answer->calls++;
    answer->result = json_incref(result);
    if (failure) answer->failure = *failure;
}

static void on_complaint(void *data, const struct error *failure) {
    (void)data;
    store.complaint = *failure;
}

static void settle(void) {
    uv_run(&store.loop, UV_RUN_DEFAULT);
}

static void close_clerk(void) {
    clerk_close(TAKE(store.clerk));
    settle();
}

static void reopen(struct clerk_options options) {
    close_clerk();
    options.output_bytes = OR_DEFAULT(options.output_bytes, CAP_BYTES);
    options.on_failure = on_complaint;
    struct error err;
    if (clerk_open(&store.loop, store.home, &options, &store.clerk, &err) < 0) fail_msg("%s", err.message);
}

#define REOPEN(...) reopen((struct clerk_options){.data = NULL, __VA_ARGS__})

static int before_test(void **state) {
    (void)state;
    memset(&store, 0, sizeof store);
    if (uv_loop_init(&store.loop) < 0 || !mkdtemp(strcpy(store.home, "/tmp/kiln-store-XXXXXX"))) return -1;
    REOPEN();
    return 0;
}

static int after_test(void **state) {
    (void)state;
    close_clerk();
    on_host(formatted("rm -r %s", store.home));
    return uv_loop_close(&store.loop);
}

/* As another program would. */
static int64_t run_sql(const char *sql) {
    AUTO(database_close) struct database database;
    struct error err;
    assert_int_equal(database_open(&database, store.home, &err), 0);
    int64_t number = database_number(&database, sql, NULL);
    if (database_check(&database, &err) < 0) fail_msg("%s", err.message);
    return number;
}

static void assert_json(const json_t *value, const char *expected) {
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    for (char *at = text; at && (at = strchr(at, '"'));) *at = '\'';
    assert_string_equal(OR_DEFAULT(text, "nothing"), expected);
}

static void assert_documents(const char *kind, const char *expected) {
    struct error err;
    json_auto_t *documents = clerk_load(store.clerk, kind, &err);
    assert_json(documents, expected);
}

#define RECORD(...) audit_record(store.clerk, &(struct audit_event){__VA_ARGS__})
#define SEARCH(...) search((struct audit_query){__VA_ARGS__})
#define ASSERT_FINDS(texts, ...) assert_texts(SEARCH(__VA_ARGS__), texts)

static json_t *search(struct audit_query query) {
    struct answer answer = {0};
    audit_search(store.clerk, &query, on_answer, &answer);
    settle();
    assert_string_equal(answer.failure.message, "");
    return answer.result;
}

static const char *text_of(const json_t *events, size_t index, const char *member) {
    return json_string_value(json_object_get(json_array_get(events, index), member));
}

static json_t *member_of(const json_t *events, size_t index, const char *member) {
    return json_object_get(json_array_get(events, index), member);
}

/* Takes the events over. */
static void assert_texts(json_t *events, const char *expected) {
    char texts[1024] = "", *end = texts;
    for (size_t i = 0; i < json_array_size(events); i++)
        end = stpcpy(stpcpy(end, i ? "|" : ""), text_of(events, i, "text"));
    json_decref(events);
    assert_string_equal(texts, expected);
}

static struct bytes bytes_of(const char *text) {
    return (struct bytes){(const uint8_t *)text, strlen(text)};
}

static struct transcript *start_command(const char *text, uint64_t job) {
    RECORD("command", "ann", "key", "box", job, text, .is_open = true);
    return transcript_open(store.clerk, "box", job);
}

static void run_command_printing(const char *text, uint64_t job, struct bytes output) {
    struct transcript *transcript = start_command(text, job);
    transcript_add(transcript, KILN_STDOUT, 0, output);
    transcript_close(transcript);
    audit_end(store.clerk, "box", job, NULL);
}

/* ---- Documents ---- */

static void documents_keep_their_order_through_changes_and_a_restart(void **state) {
    (void)state;
    struct answer answer = {0};
    clerk_put(store.clerk, "sandbox", "b", json_pack("{si}", "b", 1), NULL, NULL);
    clerk_put(store.clerk, "sandbox", "gone", json_object(), NULL, NULL);
    clerk_put(store.clerk, "sandbox", "a", json_pack("{ss%}", "a", "x\0y", (size_t)3), NULL, NULL);
    clerk_put(store.clerk, "snapshot", "b", json_object(), NULL, NULL);
    clerk_put(store.clerk, "sandbox", "b", json_pack("{si}", "b", 2), on_answer, &answer);
    clerk_remove(store.clerk, "sandbox", "gone", on_answer, &answer);
    assert_documents("sandbox", "[{'b':2},{'a':'x\\u0000y'}]");
    assert_int_equal(answer.calls, 0);
    REOPEN();
    assert_int_equal(answer.calls, 2);
    assert_int_equal(answer.failure.code, 0);
    assert_documents("sandbox", "[{'b':2},{'a':'x\\u0000y'}]");
    assert_documents("volume", "[]");
    assert_string_equal(on_host(formatted("stat -c %%a %s/* | uniq", store.home)), "600\n");
}

static void a_locked_database_holds_up_no_call_and_a_long_queue_is_refused(void **state) {
    (void)state;
    AUTO(database_close) struct database other;
    struct error err;
    assert_int_equal(database_open(&other, store.home, &err), 0);
    database_run(&other, "BEGIN IMMEDIATE", NULL);
    AUTO_FREE char *large = memset(calloc(1, 8 * MIB + 1), 'x', 8 * MIB);
    json_auto_t *document = json_pack("{ss}", "text", large);
    struct answer taken = {0}, refused = {0};
    for (int i = 0; i < 8; i++) {
        assert_int_equal(clerk_is_behind(store.clerk), i >= 4);
        clerk_put(store.clerk, "large", "one", json_incref(document), on_answer, &taken);
    }
    clerk_remove(store.clerk, "large", "one", on_answer, &refused);
    assert_int_equal(taken.calls + refused.calls, 0);
    database_run(&other, "COMMIT", NULL);
    settle();
    assert_int_equal(taken.calls, 8);
    assert_int_equal(taken.failure.code, 0);
    assert_int_equal(refused.failure.code, EAGAIN);
    assert_false(clerk_is_behind(store.clerk));
}

static void on_a_full_disk_orders_fail_with_a_remedy_and_nothing_is_lost(void **state) {
    (void)state;
    clerk_put(store.clerk, "sandbox", "a", json_pack("{si}", "a", 1), NULL, NULL);
    settle();
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, before.rlim_max}), 0);
    AUTO_FREE char *large = memset(calloc(1, 2 * MIB + 1), 'x', 2 * MIB);
    struct answer too_large = {0}, small = {0};
    clerk_put(store.clerk, "sandbox", "b", json_pack("{si}", "b", 1), on_answer, &small);
    clerk_put(store.clerk, "sandbox", "a", json_pack("{ss}", "a", large), on_answer, &too_large);
    RECORD("file", .text = "lost", .detail = json_pack("{ss}", "path", large));
    settle();
    setrlimit(RLIMIT_FSIZE, &before);

    assert_int_equal(small.failure.code, 0);
    assert_contains(too_large.failure.message, "kiln.db");
    assert_contains(too_large.failure.remedy, "disk");
    assert_contains(store.complaint.message, "kiln.db");
    RECORD("file", .text = "kept");
    ASSERT_FINDS("kept", 0);
    assert_documents("sandbox", "[{'a':1},{'b':1}]");
}

/* ---- Passing failures ---- */

static _Atomic bool is_disk_full;

static ssize_t write_unless_full(int fd, const void *bytes, size_t len, off_t offset) {
    if (!is_disk_full) return pwrite(fd, bytes, len, offset);
    errno = ENOSPC;
    return -1;
}

static int make_disk_fillable(void **state) {
    (void)state;
    sqlite3_vfs *files = sqlite3_vfs_find(NULL);
    files->xSetSystemCall(files, "pwrite", (sqlite3_syscall_ptr)write_unless_full);
    files->xSetSystemCall(files, "pwrite64", (sqlite3_syscall_ptr)write_unless_full);
    return 0;
}

static void await_calls(const struct answer *answer, size_t calls) {
    while (answer->calls < calls) uv_run(&store.loop, UV_RUN_ONCE);
}

/* Gives orders that cannot be carried out yet, and sees that only the awaited one fails. */
static void stall_with(int code) {
    struct answer awaited = {0}, found = {0};
    clerk_put(store.clerk, "sandbox", "a", json_pack("{si}", "a", 1), NULL, NULL);
    run_command_printing("held", 1, bytes_of("printed"));
    clerk_remove(store.clerk, "sandbox", "a", on_answer, &awaited);
    clerk_put(store.clerk, "sandbox", "a", json_pack("{si}", "a", 2), NULL, NULL);
    audit_search(store.clerk, &(struct audit_query){0}, on_answer, &found);
    await_calls(&awaited, 1);
    await_calls(&found, 1);
    assert_int_equal(awaited.failure.code, code);
    assert_texts(found.result, "");
    assert_int_equal(found.failure.code, 0);
    assert_contains(store.complaint.message, "writes are waiting");
}

static void assert_caught_up(void) {
    settle();
    assert_documents("sandbox", "[{'a':2}]");
    json_auto_t *events = SEARCH(.words = "printed");
    assert_texts(json_incref(events), "held");
    assert_true(json_is_string(member_of(events, 0, "ended")));
}

static void writes_outwait_a_lock(void **state) {
    (void)state;
    REOPEN(.is_patient = true);
    AUTO(database_close) struct database other;
    struct error err;
    assert_int_equal(database_open(&other, store.home, &err), 0);
    database_run(&other, "BEGIN IMMEDIATE", NULL);
    stall_with(EBUSY);
    database_run(&other, "COMMIT", NULL);
    assert_caught_up();
    ASSERT_FINDS("", .kinds = "gap");
}

static void writes_outwait_a_full_disk_and_those_past_the_backlog_leave_a_gap(void **state) {
    (void)state;
    REOPEN(.is_patient = true);
    is_disk_full = true;
    stall_with(ENOSPC);
    AUTO_FREE char *large = memset(calloc(1, 8 * MIB + 1), 'x', 8 * MIB);
    json_auto_t *document = json_pack("{ss}", "text", large);
    for (int i = 0; i < 8; i++) clerk_put(store.clerk, "large", "one", json_incref(document), NULL, NULL);
    for (int i = 0; i < 3; i++) RECORD("file", .text = "lost");
    is_disk_full = false;
    assert_caught_up();
    json_auto_t *gaps = SEARCH(.kinds = "gap,file");
    assert_int_equal(json_array_size(gaps), 1);
    assert_json(member_of(gaps, 0, "detail"),
                "{'left_out':3,'cause':'too much is waiting to be written to the database'}");
}

static void closing_ends_the_wait_and_leaves_a_gap(void **state) {
    (void)state;
    REOPEN(.is_patient = true);
    is_disk_full = true;
    stall_with(ENOSPC);
    close_clerk();
    is_disk_full = false;
    assert_contains(store.complaint.message, "may be lost");
    REOPEN(.is_patient = true);
    REOPEN(.is_patient = true);
    ASSERT_FINDS("writes to the database were lost: 5", 0);
}

static void after_closing_no_failure_is_reported(void **state) {
    (void)state;
    is_disk_full = true;
    RECORD("file", .text = "lost");
    close_clerk();
    is_disk_full = false;
    assert_int_equal(run_sql("SELECT count(*) FROM events"), 0);
    assert_string_equal(store.complaint.message, "");
}

/* ---- Lookups ---- */

static _Atomic bool is_search_held;

static void take_long(struct order *order, struct database *database) {
    (void)order, (void)database;
    while (is_search_held) usleep(1000);
}

static void on_counted(void *data, json_t *result, const struct error *failure) {
    (void)result;
    on_answer(data, NULL, failure);
}

/* Notes how many of another's searches had been answered before it. */
static void on_overtaken(void *data, json_t *result, const struct error *failure) {
    (void)result;
    assert_null(failure);
    struct answer *answers = data;
    answers[1].calls = answers[0].calls;
}

static void one_owners_slow_searches_hold_up_no_lookup_by_sandbox_and_take_turns(void **state) {
    (void)state;
    static const struct order_kind slow = {.look_up = take_long};
    struct answer bobs[2] = {0}, refused = {0}, quick = {0};
    is_search_held = true;
    for (int i = 0; i < 16; i++) {
        struct order *order = order_make(store.clerk, &slow, sizeof *order, on_counted, bobs);
        order->owner = "bob";
        order_give(store.clerk, order);
    }
    audit_search(store.clerk, &(struct audit_query){"bob", "box", .words = "a"}, on_counted, &refused);
    audit_search(store.clerk, &(struct audit_query){"ann", .words = "a"}, on_overtaken, bobs);
    for (int i = 0; i < 300; i++)
        audit_search(store.clerk, &(struct audit_query){i % 2 ? "bob" : NULL, .sandbox = "box"}, on_counted,
                     &quick);
    await_calls(&quick, 300);
    is_search_held = false;
    settle();
    assert_int_equal(quick.failure.code, 0);
    assert_int_equal(refused.failure.code, EAGAIN);
    assert_int_equal(bobs[0].calls, 16);
    assert_int_equal(bobs[1].calls, 1);
}

/* ---- Events ---- */

static void an_event_is_opened_once_and_ended_once(void **state) {
    (void)state;
    RECORD("sandbox", "ann", "key", "box", 0, "base", .is_open = true);
    RECORD("command", "ann", "key", "box", 7, "first", json_pack("{si}", "a", 1), .is_open = true);
    RECORD("command", "ann", "key", "box", 7, "again", .is_open = true);
    RECORD("command", "ann", "key", "box", 8, "cut short", .is_open = true);
    RECORD("command", "ann", "key", "other", 8, "\xff\x1b[2J", .is_open = true);
    audit_end(store.clerk, "box", 7, json_pack("{si sn}", "result", 0, "b"));
    audit_end(store.clerk, "box", 7, json_pack("{si}", "result", 1));
    audit_end(store.clerk, "box", 0, json_pack("{ss}", "result", "killed"));

    json_auto_t *events = SEARCH(0);
    assert_texts(json_incref(events), "base|first|cut short|\\xff\\x1b[2J");
    assert_json(member_of(events, 0, "detail"), "{'result':'killed'}");
    assert_json(member_of(events, 1, "detail"), "{'a':1,'result':0,'b':null}");
    assert_json(member_of(events, 2, "detail"), "{'result':null}");
    assert_true(json_is_integer(member_of(events, 2, "duration_ms")));
    assert_true(json_is_null(member_of(events, 3, "ended")));
}

static void filters_and_pages_choose_events(void **state) {
    (void)state;
    RECORD("command", "ann", "key", "one", 1, .text = "a");
    RECORD("file", "ann", "key", "one", 0, .text = "b");
    RECORD("command", "bob", "key", "two", 2, .text = "c");
    RECORD("key", "ann", "root", NULL, 0, .text = "d");
    settle();
    run_sql("UPDATE events SET time_ms = id * 1000");
    ASSERT_FINDS("a|b|d", .owner = "ann");
    ASSERT_FINDS("", .owner = "ann", .sandbox = "two");
    ASSERT_FINDS("a|b", .sandbox = "one");
    ASSERT_FINDS("c", .job = 2);
    ASSERT_FINDS("b|d", .kinds = "Key, file");
    ASSERT_FINDS("", .kinds = "%");
    ASSERT_FINDS("", .owner = "ann' OR '1'='1");
    ASSERT_FINDS("b|c", .since_ms = 2000, .until_ms = 3000);
    ASSERT_FINDS("c|d", .limit = 2);
    ASSERT_FINDS("a|b", .limit = 2, .before_id = 3);
    ASSERT_FINDS("a|b|c|d", .limit = UINT64_MAX, .before_id = UINT64_MAX);
}

static void search_words_are_plain_text_in_any_case(void **state) {
    (void)state;
    RECORD("command", .text = "100% it's");
    RECORD("command", .text = "1000 a_b*");
    RECORD("command", .text = "axb", .detail = json_pack("{s[s]}", "argv", "say \"hi\" C:\\tmp"));
    run_command_printing("make", 1, bytes_of("\xff Größe: Ошибка\n"));
    ASSERT_FINDS("100% it's", .words = "100%");
    ASSERT_FINDS("100% it's", .words = "'");
    ASSERT_FINDS("1000 a_b*", .words = "a_b");
    ASSERT_FINDS("1000 a_b*", .words = "*");
    ASSERT_FINDS("axb", .words = "\"HI\" c:\\t");
    ASSERT_FINDS("make", .words = " ОШИБКА\tMAKE grÖße ");
    ASSERT_FINDS("", .words = "argv");
    ASSERT_FINDS("", .words = "make axb");
    ASSERT_FINDS("", .words = "'; DROP TABLE events; --");
    ASSERT_FINDS("100% it's|1000 a_b*|axb|make", .words = "");
}

static bool count_in_order(void *data, json_t *event) {
    json_int_t *last_id = data;
    assert_int_equal(json_integer_value(json_object_get(event, "id")), ++*last_id);
    return true;
}

static void an_export_has_no_page_limit(void **state) {
    (void)state;
    for (int i = 0; i < 2 * AUDIT_PAGE + 500; i++) RECORD("file", .text = "read");
    json_auto_t *page = SEARCH(0);
    assert_int_equal(json_array_size(page), AUDIT_PAGE);
    struct error err;
    json_int_t last_id = 0;
    assert_int_equal(search_each(store.home, &(struct audit_query){0}, count_in_order, &last_id, &err), 0);
    assert_int_equal(last_id, 2500);
    last_id = 1300;
    assert_int_equal(
        search_each(store.home, &(struct audit_query){.limit = 1200}, count_in_order, &last_id, &err), 0);
    assert_int_equal(last_id, 2500);
}

/* ---- Output ---- */

/* What a job printed, byte by byte. Each byte's value follows from its output and its offset. */
struct printed {
    size_t len;
    uint32_t marks[8 * CAP_BYTES];
};

static uint32_t mark_of(enum kiln_output from, uint64_t offset) {
    return (uint32_t)(2 * offset + (from == KILN_STDERR));
}

static const uint8_t *output_at(enum kiln_output from, uint64_t offset) {
    static const uint8_t *bytes;
    if (!bytes) bytes = noise(2 * MIB);
    return bytes + (from == KILN_STDERR ? MIB : 0) + offset;
}

static void note_printed(struct printed *printed, enum kiln_output from, uint64_t offset, size_t len) {
    for (size_t i = 0; i < len; i++) printed->marks[printed->len++] = mark_of(from, offset + i);
}

static void on_pieces(void *data, const struct piece_of_output *pieces, size_t count,
                      const struct error *failure) {
    assert_null(failure);
    for (const struct piece_of_output *piece = pieces; count-- > 0; piece++) {
        assert_true(memcmp(piece->bytes.data, output_at(piece->from, piece->offset), piece->bytes.len) == 0);
        note_printed(data, piece->from, piece->offset, piece->bytes.len);
    }
}

static void assert_keeps(uint64_t job, uint64_t most_bytes, const struct printed *all, size_t head,
                         size_t tail) {
    AUTO_FREE struct printed *kept = calloc(1, sizeof *kept);
    transcript_read(store.clerk, "box", job, most_bytes, on_pieces, kept);
    settle();
    assert_int_equal(kept->len, head + tail);
    assert_true(memcmp(kept->marks, all->marks, head * sizeof(uint32_t)) == 0);
    assert_true(memcmp(kept->marks + head, all->marks + all->len - tail, tail * sizeof(uint32_t)) == 0);
}

static void any_output_keeps_its_start_and_its_end_in_order(void **state) {
    (void)state;
    unsigned short seed[3] = {1, 2, 3};
    AUTO_FREE struct printed *all = malloc(sizeof *all);
    for (uint64_t job = 1; job <= 40; job++) {
        struct transcript *transcript = start_command("print", job);
        size_t total = (size_t)nrand48(seed) % (4 * CAP_BYTES), longest = 64U << nrand48(seed) % 12;
        uint64_t offsets[KILN_STDERR + 1] = {0};
        for (all->len = 0; all->len < total;) {
            enum kiln_output from = nrand48(seed) % 2 ? KILN_STDOUT : KILN_STDERR;
            size_t len = 1 + (size_t)nrand48(seed) % longest;
            transcript_add(transcript, from, offsets[from],
                           (struct bytes){output_at(from, offsets[from]), len});
            note_printed(all, from, offsets[from], len);
            offsets[from] += len;
            if (nrand48(seed) % 16 == 0) transcript_flush(transcript);
        }
        transcript_close(transcript);
        size_t kept = MIN(all->len, CAP_BYTES), head = MIN(kept, CAP_BYTES / 8), last = MIN(kept, 1000);
        assert_keeps(job, UINT64_MAX, all, head, kept - head);
        assert_keeps(job, 1000, all, 0, last);
        json_auto_t *events = SEARCH(.job = job, .with_output = true);
        assert_int_equal(json_integer_value(member_of(events, 0, "omitted_bytes")), all->len - kept);
    }
}

static void output_that_is_sent_again_is_kept_once_and_a_gap_is_counted(void **state) {
    (void)state;
    struct transcript *transcript = start_command("count", 1);
    transcript_add(transcript, KILN_STDOUT, 0, bytes_of("0123"));
    transcript_add(transcript, KILN_STDERR, 0, bytes_of("ab"));
    settle(); /* with no flush */
    assert_int_equal(run_sql("SELECT count(*) FROM output"), 1);
    transcript_close(transcript);
    REOPEN();
    transcript = start_command("count", 1);
    transcript_add(transcript, KILN_STDOUT, 2, bytes_of("2345"));
    transcript_add(transcript, KILN_STDERR, 0, bytes_of("a"));
    transcript_add(transcript, KILN_STDOUT, 9, bytes_of("9"));
    transcript_add(transcript, KILN_STDOUT, UINT64_MAX, bytes_of("absurd"));
    transcript_close(transcript);
    json_auto_t *events = SEARCH(.with_output = true);
    assert_string_equal(text_of(events, 0, "stdout"), "0123459");
    assert_string_equal(text_of(events, 0, "stderr"), "ab");
    assert_json(member_of(events, 0, "omitted_bytes"), "3");
}

static void count_call(void *calls) {
    ++*(int *)calls;
}

static void output_is_safe_once_it_is_written_or_sure_to_give_way(void **state) {
    (void)state;
    static const uint8_t flood[3 * CAP_BYTES];
    int writes = 0, ends = 0;
    struct transcript *transcript = start_command("flood", 1);
    transcript_watch(transcript, count_call, &writes);
    transcript_add(transcript, KILN_STDOUT, 0, (struct bytes){flood, sizeof flood});
    assert_int_equal(transcript_safe_offset(transcript, KILN_STDOUT), 0); /* the head is not written */
    settle();
    assert_true(writes > 0);
    assert_int_equal(transcript_safe_offset(transcript, KILN_STDOUT), sizeof flood);

    transcript_add(transcript, KILN_STDOUT, sizeof flood, (struct bytes){flood, sizeof flood});
    transcript_add(transcript, KILN_STDERR, 0, bytes_of("end"));
    assert_int_equal(transcript_safe_offset(transcript, KILN_STDOUT),
                     2 * sizeof flood - transcript_unsafe_bytes(store.clerk));
    assert_int_equal(transcript_safe_offset(transcript, KILN_STDERR), 0);
    transcript_close_then(transcript, count_call, &ends);
    assert_int_equal(ends, 0);
    settle();
    assert_int_equal(ends, 1);
}

/* ---- Retention ---- */

static void await_number(const char *sql, int64_t most) {
    for (uint64_t deadline_ms = monotonic_ms() + PATIENCE_MS; run_sql(sql) > most; usleep(10000))
        assert_true(monotonic_ms() < deadline_ms);
}

static void events_that_ended_long_ago_go_with_their_output(void **state) {
    (void)state;
    transcript_close(start_command("still running", 1));
    run_command_printing("old", 2, bytes_of("secret"));
    settle();
    run_sql("UPDATE events SET time_ms = 1000, ended_ms = iif(ended_ms, 2000, NULL)");
    RECORD("file", .text = "new");
    REOPEN();
    ASSERT_FINDS("still running|old|new", 0);
    REOPEN(.retention_ms = DAY_MS);
    await_number("SELECT count(*) FROM output", 0);
    ASSERT_FINDS("still running|new", 0);
}

#define HELD "SELECT sum(event_bytes + output_bytes) FROM holdings"

static void past_its_size_the_oldest_output_goes_and_the_file_shrinks(void **state) {
    (void)state;
    for (uint64_t job = 1; job <= 100; job++)
        run_command_printing("print", job, (struct bytes){noise(CAP_BYTES), CAP_BYTES});
    REOPEN(.max_bytes = MIB);
    await_number("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size", 5 * MIB / 2);
    await_number(HELD, MIB);
    json_auto_t *events = SEARCH(.with_output = true);
    assert_int_equal(json_array_size(events), 100);
    assert_json(member_of(events, 0, "omitted_bytes"), "65536");
    assert_json(member_of(events, 99, "omitted_bytes"), "0");
}

static void one_owners_flood_costs_no_other_anything(void **state) {
    (void)state;
    AUTO_FREE char *large = memset(calloc(1, 64 * KIB + 1), 'x', 64 * KIB);
    run_command_printing("ann's", 1, bytes_of("kept"));
    RECORD("key", .text = "nobody's");
    for (uint64_t job = 1; job <= 30; job++) {
        clerk_put(store.clerk, "receipt", formatted("%d", (int)job), json_pack("{ss}", "a", large), NULL,
                  NULL);
        RECORD("file", "bob", .text = formatted("%d", (int)job), json_pack("{ss}", "path", large));
        RECORD("command", "bob", "key", "flood", job, "open", json_pack("{ss}", "argv", large),
               .is_open = true);
        struct transcript *transcript = transcript_open(store.clerk, "flood", job);
        transcript_add(transcript, KILN_STDOUT, 0, bytes_of(large));
        transcript_close(transcript);
    }
    REOPEN(.max_bytes = MIB);
    await_number(HELD, MIB);
    RECORD("file", "ann", .text = "later");
    ASSERT_FINDS("ann's|later", .owner = "ann");
    ASSERT_FINDS("ann's", .words = "kept");
    ASSERT_FINDS("nobody's", .kinds = "key");
    ASSERT_FINDS("29|30", .owner = "bob", .kinds = "file", .limit = 2);
    assert_in_range(run_sql("SELECT count(*) FROM events WHERE kind = 'file' AND owner = 'bob'"), 12, 15);
    assert_int_equal(run_sql("SELECT count(*) FROM events WHERE ended_ms IS NULL"), 30);
    assert_int_equal(run_sql("SELECT count(*) FROM documents"), 30);
}

static void holdings_return_to_nothing_with_the_events(void **state) {
    (void)state;
    struct transcript *transcript = start_command("trickle", 1);
    for (size_t offset = 0; offset < 2 * CAP_BYTES; offset += 512) {
        transcript_add(transcript, KILN_STDOUT, offset, (struct bytes){output_at(KILN_STDOUT, offset), 512});
        transcript_flush(transcript);
    }
    transcript_close(transcript);
    audit_end(store.clerk, "box", 0, NULL);
    settle();
    assert_in_range(run_sql(HELD), CAP_BYTES, CAP_BYTES + 8 * KIB);
    run_sql("DELETE FROM events");
    assert_int_equal(run_sql("SELECT count(*) FROM holdings WHERE event_bytes OR output_bytes"), 0);
}

static void the_events_of_a_killed_run_are_ended_after_a_day(void **state) {
    (void)state;
    RECORD("sandbox", .sandbox = "box", .text = "dead", json_pack("{si}", "host_pid", INT_MAX), true);
    RECORD("sandbox", .sandbox = "b", .text = "alive", json_pack("{si}", "host_pid", getpid()), true);
    RECORD("sandbox", .sandbox = "c", .text = "served", .is_open = true);
    transcript_close(start_command("sleep", 1));
    settle();
    run_sql("UPDATE events SET time_ms = 1000");
    REOPEN();
    await_number("SELECT count(*) FROM events WHERE ended_ms IS NULL", 2);
    assert_int_equal(run_sql("SELECT count(ended_ms) FROM events WHERE sandbox <> 'box'"), 0);
}

/* ---- Formats ---- */

static void a_database_of_version_1_opens(void **state) {
    (void)state;
    close_clerk();
    on_host(formatted("rm %s/* && cp " SAMPLE "/kiln.db %s", store.home, store.home));
    REOPEN();
    assert_documents("sample", "[{'format':1}]");
    json_auto_t *events = SEARCH(.kinds = "command", .words = "three", .with_output = true);
    assert_json(events, "[{'id':2,'time':'2026-01-02T03:04:05.000Z','kind':'command','owner':'default',"
                        "'actor':'ci','sandbox':'box','job':1,'text':'sh count','guests_word':false,"
                        "'ended':'2026-01-02T03:04:06.500Z','duration_ms':1500,"
                        "'detail':{'argv':['sh','count'],'result':{'reason':'exited','exit_code':3}},"
                        "'stdout':'one\\nthree\\n','stderr':'two\\n','omitted_bytes':0}]");
    RECORD("file", .text = "new");
    ASSERT_FINDS("base|sh count|new", 0);
}

static void assert_not_opened(int code, const char *cause, const char *remedy) {
    AUTO_FREE char *before = strdup(on_host(formatted("cksum %s/kiln.db", store.home)));
    struct error err;
    assert_int_equal(clerk_open(&store.loop, store.home, &(struct clerk_options){0}, &store.clerk, &err), -1);
    settle();
    assert_int_equal(err.code, code);
    assert_contains(err.message, cause);
    assert_contains(err.remedy, remedy);
    assert_string_equal(on_host(formatted("cksum %s/kiln.db", store.home)), before);
}

static void a_later_version_is_refused_and_left_as_it_is(void **state) {
    (void)state;
    close_clerk();
    run_sql("PRAGMA user_version = 99");
    assert_not_opened(ENOTSUP, "kiln.db has version 99", "newer kiln");
}

static void another_file_is_refused_and_left_as_it_is(void **state) {
    (void)state;
    close_clerk();
    on_host(formatted("cd %s && rm ./* && seq 10000 > kiln.db", store.home));
    assert_not_opened(EBADMSG, "kiln.db: file is not a database", "move it");
}

int main(void) {
#define STORE_TEST(name) cmocka_unit_test_setup_teardown(name, before_test, after_test)
    const struct CMUnitTest tests[] = {
        STORE_TEST(documents_keep_their_order_through_changes_and_a_restart),
        STORE_TEST(a_locked_database_holds_up_no_call_and_a_long_queue_is_refused),
        STORE_TEST(on_a_full_disk_orders_fail_with_a_remedy_and_nothing_is_lost),
        STORE_TEST(writes_outwait_a_lock),
        STORE_TEST(writes_outwait_a_full_disk_and_those_past_the_backlog_leave_a_gap),
        STORE_TEST(closing_ends_the_wait_and_leaves_a_gap),
        STORE_TEST(after_closing_no_failure_is_reported),
        STORE_TEST(one_owners_slow_searches_hold_up_no_lookup_by_sandbox_and_take_turns),
        STORE_TEST(an_event_is_opened_once_and_ended_once),
        STORE_TEST(filters_and_pages_choose_events),
        STORE_TEST(search_words_are_plain_text_in_any_case),
        STORE_TEST(an_export_has_no_page_limit),
        STORE_TEST(any_output_keeps_its_start_and_its_end_in_order),
        STORE_TEST(output_that_is_sent_again_is_kept_once_and_a_gap_is_counted),
        STORE_TEST(output_is_safe_once_it_is_written_or_sure_to_give_way),
        STORE_TEST(events_that_ended_long_ago_go_with_their_output),
        STORE_TEST(past_its_size_the_oldest_output_goes_and_the_file_shrinks),
        STORE_TEST(one_owners_flood_costs_no_other_anything),
        STORE_TEST(holdings_return_to_nothing_with_the_events),
        STORE_TEST(the_events_of_a_killed_run_are_ended_after_a_day),
        STORE_TEST(a_database_of_version_1_opens),
        STORE_TEST(a_later_version_is_refused_and_left_as_it_is),
        STORE_TEST(another_file_is_refused_and_left_as_it_is),
    };
    return cmocka_run_group_tests(tests, make_disk_fillable, NULL);
}
