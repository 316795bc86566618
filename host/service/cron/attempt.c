/* Every callback only notes what has happened and sets the alarm, from which `advance` takes the next step.
 */
#include "host/service/cron/attempt.h"

#include "host/disk/members.h"
#include "host/service/budgets/ledger.h"
#include "host/service/cron/diary.h"
#include "host/service/cron/outfit.h"
#include "host/service/drain.h"
#include "host/service/order.h"
#include "host/service/process.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <inttypes.h>
#include <string.h>

#define SCHEDULE_LABEL "kiln.schedule"
#define ATTEMPT_LABEL "kiln.attempt"
#define POLL_MS 1000
#define CLOCK_SLACK_MS 1000
#define RESUME_RETRY_MS 10000

enum phase {
    NEEDS_SANDBOX,
    NEEDS_LEAVE, /* to start its command */
    NEEDS_COMMAND,
    HAS_BEGUN,
    IS_ELSEWHERE, /* its sandbox is not this service's */
    IS_OVER,
};

struct attempt {
    struct service *service;
    json_t *diary, *entry; /* as they were when it was opened; the second is in the first */
    char mark[64];         /* by which its sandbox and its job are known again */
    enum phase phase;
    struct alarm *alarm;
    int64_t deadline_ms;
    int64_t resume_at_ms; /* before which its paused sandbox is left alone */

    struct tenant *tenant; /* held */
    struct order order;
    struct reader reader;
    bool is_ordering, is_searching, is_unsure;

    json_t *news;
    json_t *outcome;             /* which joins the news once the sandbox is gone */
    void (*on_news)(void *data); /* NULL once it is closed */
    void *data;
};

static void wake(struct attempt *attempt) {
    alarm_set(attempt->alarm, 0);
}

/* Takes the members. */
static void tell(struct attempt *attempt, json_t *members) {
    json_object_update_new(attempt->news, members);
    if (attempt->on_news) attempt->on_news(attempt->data);
}

static void sleep_for(struct attempt *attempt, int64_t ms) {
    alarm_set(attempt->alarm, (uint64_t)ms);
    if (attempt->is_unsure && attempt->on_news) attempt->on_news(attempt->data);
    attempt->is_unsure = false;
}

/* The first outcome stands. `why` may be NULL. */
static bool conclude(struct attempt *attempt, const char *state, const char *why) {
    wake(attempt);
    if (attempt->outcome) return false;
    attempt->outcome = json_pack("{ss so*}", "state", state, "error", why ? entry_error(why) : NULL);
    return true;
}

static void fail(struct attempt *attempt, const struct error *failure) {
    char words[sizeof *failure + sizeof "; "];
    snprintf(words, sizeof words, "%s%s%s", ERROR_WORDS(failure));
    conclude(attempt, RUN_FAILED, words);
}

/* `result` is of value_of_result. */
static void conclude_with(struct attempt *attempt, const json_t *result, int64_t ended_ms) {
    static const struct {
        enum kiln_reason reason;
        const char *state;
    } states[] = {{KILN_TIMEOUT, RUN_TIMED_OUT},
                  {KILN_LIFETIME, RUN_TIMED_OUT},
                  {KILN_VM_LOST, RUN_LOST},
                  {KILN_CANCELLED, RUN_CANCELLED}};
    const char *state = number_at(result, "exit_code") == 0 ? RUN_SUCCEEDED : RUN_FAILED;
    for (size_t i = 0; i < COUNT_OF(states); i++)
        if (strcmp(text_at(result, "reason"), kiln_reason_name(states[i].reason)) == 0)
            state = states[i].state;
    if (conclude(attempt, state, text_or_null(result, "error")))
        json_object_update_new(attempt->outcome,
                               json_pack("{sO* sI}", "exit_code", json_object_get(result, "exit_code"),
                                         "ended_ms", (json_int_t)ended_ms));
}

/* ---- Its sandbox ---- */

static struct order *new_order(struct attempt *attempt,
                               void (*on_done)(struct order *order, const struct error *failure)) {
    attempt->is_ordering = true;
    attempt->order = (struct order){on_done, .actor = text_at(attempt->diary, "actor")};
    return &attempt->order;
}

static void on_killed(struct order *order, const struct error *failure) {
    (void)failure; /* it has been told to end, and only the wait for that can fail */
    struct attempt *attempt = CONTAINER_OF(order, struct attempt, order);
    attempt->is_ordering = false;
    tenant_release(TAKE(attempt->tenant));
    wake(attempt);
}

static void kill_sandbox(struct attempt *attempt) {
    order_kill(attempt->tenant, new_order(attempt, on_killed));
}

static void on_created(struct order *order, const struct error *failure) {
    struct attempt *attempt = CONTAINER_OF(order, struct attempt, order);
    struct error unused;
    attempt->is_ordering = false;
    if (failure && service_check_open(attempt->service, true, &unused) < 0) {
        wake(attempt); /* a drain began while it waited */
        return;
    }
    if (failure) {
        fail(attempt, failure);
        return;
    }
    attempt->tenant = tenant_hold(order->tenant);
    attempt->deadline_ms = attempt->tenant->ends_ms + CLOCK_SLACK_MS;
    attempt->phase = NEEDS_LEAVE;
    wake(attempt);
    tell(attempt, json_pack("{ss ss sI}", "state", RUN_RUNNING, "sandbox", attempt->tenant->id, "deadline_ms",
                            (json_int_t)attempt->deadline_ms));
}

/* One that was made for this entry by a server that died before it could note that. */
static struct tenant *find_forerunner(const struct attempt *attempt) {
    LIST_EACH (struct tenant, tenant, &attempt->service->tenants, in_service)
        if (tenant->state != TENANT_ENDED && strcmp(tenant->owner, text_at(attempt->diary, "owner")) == 0 &&
            says(tenant->wishes.metadata, ATTEMPT_LABEL, attempt->mark) &&
            strcmp(text_at(tenant->wishes.metadata, SCHEDULE_LABEL), text_at(attempt->diary, "name")) == 0)
            return tenant_hold(tenant);
    return NULL;
}

static void create(struct attempt *attempt) {
    const char *owner = text_at(attempt->diary, "owner");
    struct wishes wishes;
    struct error err;
    if ((attempt->tenant = find_forerunner(attempt))) {
        kill_sandbox(attempt);
        return;
    }
    if (service_check_open(attempt->service, true, &err) < 0) {
        sleep_for(attempt, POLL_MS);
        return;
    }
    if (!keyring_has_owner(attempt->service->keyring, owner)) {
        conclude(attempt, RUN_CANCELLED, NO_KEY_WORDS);
        return;
    }
    if (outfit_wishes(attempt->service, attempt->diary, &wishes, &err) < 0) {
        fail(attempt, &err);
        return;
    }
    json_auto_t *metadata =
        json_pack("{ss ss}", SCHEDULE_LABEL, text_at(attempt->diary, "name"), ATTEMPT_LABEL, attempt->mark);
    json_object_update_missing(metadata, wishes.metadata);
    wishes.metadata = metadata;
    struct order *order = new_order(attempt, on_created);
    order->is_disk_only = json_is_true(json_object_get(json_object_get(attempt->diary, "sandbox"), "cold"));
    order_create(attempt->service, owner, &wishes, order);
}

/* ---- Its command, whose output is for the audit log alone ---- */

static void on_start(struct reader *reader, const struct process *process) {
    tell(CONTAINER_OF(reader, struct attempt, reader),
         json_pack("{so}", "job", value_of_count(kiln_job_id(process->job))));
}

static void on_output(struct reader *reader, enum kiln_output from, uint64_t offset, struct bytes bytes) {
    (void)reader, (void)from, (void)offset, (void)bytes;
}

static void on_warning(struct reader *reader, const char *message) {
    (void)reader, (void)message;
}

static void on_end(struct reader *reader, const struct process *process, const struct kiln_result *result) {
    json_auto_t *value = value_of_result(result);
    on_start(reader, process); /* one that could not start has a job too */
    if (value)
        conclude_with(CONTAINER_OF(reader, struct attempt, reader), value, time_now_ms());
    else
        wake(CONTAINER_OF(reader, struct attempt, reader));
}

static void on_cut(struct reader *reader, const struct error *cause) {
    (void)cause;
    wake(CONTAINER_OF(reader, struct attempt, reader));
}

static size_t backlog(const struct reader *reader) {
    (void)reader;
    return 0;
}

static void start_command(struct attempt *attempt) {
    const json_t *command = json_object_get(attempt->diary, "command"), *entry = attempt->entry;
    json_auto_t *env = json_pack("{ss so so so}", "KILN_SCHEDULE", text_at(attempt->diary, "name"),
                                 "KILN_RUN", json_sprintf("%" PRId64, number_at(entry, "run")),
                                 "KILN_ATTEMPT", json_sprintf("%" PRId64, number_at(entry, "attempt")),
                                 "KILN_DUE", value_of_time(number_at(entry, "due_ms")));
    const struct process_order order = {
        .job = {.workdir = text_or_null(command, "workdir"),
                .user = text_or_null(command, "user"),
                .timeout_ms = (uint64_t)number_at(attempt->diary, "timeout_ms")},
        .argv = json_object_get(command, "argv"),
        .env = env,
        .tag = attempt->mark,
        .actor = text_at(attempt->diary, "actor"),
    };
    struct error err = NO_MEMORY;
    attempt->phase = HAS_BEGUN;
    wake(attempt);
    if (!env || tenant_check(attempt->tenant, &err) < 0 ||
        process_start(attempt->tenant, &order, &attempt->reader, &err) < 0)
        fail(attempt, &err);
}

/* ---- Resuming what the server has paused, as nobody is there to do that ---- */

static void on_resumed(struct order *order, const struct error *failure) {
    struct attempt *attempt = CONTAINER_OF(order, struct attempt, order);
    attempt->is_ordering = false;
    attempt->resume_at_ms = failure ? time_now_ms() + RESUME_RETRY_MS : 0;
    wake(attempt);
}

static void consider_resuming(struct attempt *attempt) {
    struct tenant *tenant = attempt->tenant;
    int64_t now_ms = time_now_ms(), lifetime_ms = attempt->deadline_ms - CLOCK_SLACK_MS - now_ms;
    struct error unused;
    if (tenant->state != TENANT_PAUSED || !tenant->is_suspended || now_ms < attempt->resume_at_ms ||
        lifetime_ms <= 0 || service_check_open(attempt->service, false, &unused) < 0)
        return;
    ledger_refresh_budgets(attempt->service);
    if (ledger_check_day(attempt->service, tenant->key, &unused) < 0) return;
    struct order *order = new_order(attempt, on_resumed);
    order->lifetime_ms = (uint64_t)lifetime_ms;
    order_connect(tenant, order);
}

/* ---- Finding it again, after a restart or a pause ---- */

static const char *sandbox_id(const struct attempt *attempt) {
    return attempt->tenant ? attempt->tenant->id : text_at(attempt->entry, "sandbox");
}

static void on_searched(void *data, json_t *events, const struct error *failure) {
    struct attempt *attempt = data;
    const char *why = attempt->tenant ? OR_DEFAULT(attempt->tenant->why, "its command was not found") : NULL;
    attempt->is_searching = false;
    for (size_t i = 0; !failure && i < json_array_size(events); i++) {
        json_t *event = json_array_get(events, i), *detail = json_object_get(event, "detail");
        const json_t *result = json_object_get(detail, "result");
        int64_t ended_ms;
        if (time_parse(text_at(event, "ended"), &ended_ms) < 0) continue;
        if (says(event, "kind", TENANT_KIND) && result) why = text_at(result, "message");
        if (!says(detail, "tag", attempt->mark)) continue;
        tell(attempt, json_pack("{sO}", "job", json_object_get(event, "job")));
        if (json_is_object(result)) conclude_with(attempt, result, ended_ms);
    }
    char words[ENTRY_ERROR_BYTES];
    snprintf(words, sizeof words, "its sandbox left no result: %s", OR_DEFAULT(why, ""));
    if (why)
        conclude(attempt, RUN_LOST, words);
    else
        attempt->phase = IS_ELSEWHERE;
    wake(attempt);
}

static struct process *find_process(const struct attempt *attempt) {
    if (!attempt->tenant) return NULL;
    LIST_EACH (struct process, process, &attempt->tenant->processes, in_tenant)
        if (strcmp(OR_DEFAULT(process_text(process, "tag"), ""), attempt->mark) == 0) return process;
    return NULL;
}

static void follow(struct attempt *attempt) {
    const struct tenant *tenant = attempt->tenant;
    struct process *process = find_process(attempt);
    int64_t left_ms = attempt->deadline_ms - time_now_ms();
    bool is_still = tenant && (tenant->state == TENANT_STARTING || tenant->state == TENANT_PAUSED);
    struct error unused;
    if (!process && !is_still) {
        attempt->is_searching = true;
        audit_search(attempt->service->clerk,
                     &(struct audit_query){text_at(attempt->diary, "owner"), sandbox_id(attempt),
                                           .kinds = TENANT_KIND "," PROCESS_KINDS},
                     on_searched, attempt);
    } else if (left_ms <= 0) {
        conclude(attempt, RUN_TIMED_OUT, "its time ran out while its sandbox was paused or out of reach");
    } else {
        if (!is_still && !attempt->reader.process) process_add_reader(process, &attempt->reader, &unused);
        sleep_for(attempt, attempt->reader.process ? left_ms : MIN(left_ms, POLL_MS));
        if (is_still) consider_resuming(attempt);
    }
}

/* Nothing says that it has ended, but its keeper does not let it live past its deadline. */
static void wait_out(struct attempt *attempt) {
    int64_t left_ms = attempt->deadline_ms - time_now_ms();
    if (left_ms > 0)
        sleep_for(attempt, left_ms);
    else
        conclude(attempt, RUN_LOST, "its sandbox is not on this server, and its timeout has passed");
}

/* ---- Its life ---- */

static void attempt_free(struct attempt *attempt) {
    struct service *service = attempt->service;
    reader_leave(&attempt->reader);
    alarm_close(&attempt->alarm);
    tenant_release(attempt->tenant);
    json_decref(attempt->diary);
    json_decref(attempt->news);
    json_decref(attempt->outcome);
    free(attempt);
    service_release(service);
}

static void finish(struct attempt *attempt) {
    reader_leave(&attempt->reader);
    if (attempt->tenant && attempt->tenant->state != TENANT_ENDED) {
        kill_sandbox(attempt);
    } else if (!attempt->on_news) {
        attempt_free(attempt);
    } else if (attempt->tenant && !attempt->tenant->is_settled) {
        alarm_set(attempt->alarm, POLL_MS / 10);
    } else if (attempt->phase != IS_OVER) {
        attempt->phase = IS_OVER;
        tell(attempt, json_incref(attempt->outcome));
    }
}

static void advance(void *data) {
    static void (*const steps[IS_OVER + 1])(struct attempt *) = {
        [NEEDS_SANDBOX] = create,
        [NEEDS_COMMAND] = start_command,
        [HAS_BEGUN] = follow,
        [IS_ELSEWHERE] = wait_out,
    };
    struct attempt *attempt = data;
    bool is_closed = !attempt->on_news;
    if (attempt->is_ordering || attempt->is_searching) return;
    if (attempt->service->is_closing) {
        if (is_closed) attempt_free(attempt);
    } else if (attempt->outcome || (is_closed && attempt->phase < HAS_BEGUN)) {
        finish(attempt);
    } else if (is_closed && !attempt->reader.process) {
        attempt_free(attempt);
    } else if (steps[attempt->phase]) {
        steps[attempt->phase](attempt);
    }
}

struct attempt *attempt_open(struct service *service, json_t *diary, void (*on_news)(void *data),
                             void *data) {
    static const struct reader_events events = {on_start, on_output, on_warning,
                                                on_end,   on_cut,    .backlog = backlog};
    struct attempt *attempt = malloc(sizeof *attempt);
    json_t *entry = diary_under_way(diary);
    if (!attempt) return NULL;
    service_hold(service);
    *attempt = (struct attempt){service,
                                json_incref(diary),
                                entry,
                                .alarm = alarm_open(service->loop, advance, attempt),
                                .reader.events = &events,
                                .news = json_object(),
                                .on_news = on_news,
                                .data = data};
    if (!attempt->alarm || !attempt->news) {
        attempt_free(attempt);
        return NULL;
    }
    /* A schedule that is removed and added again counts its runs anew, but is due at other moments. */
    snprintf(attempt->mark, sizeof attempt->mark, "%" PRId64 ".%" PRId64 ".%" PRIx64, number_at(entry, "run"),
             number_at(entry, "attempt"), (uint64_t)number_at(entry, "due_ms"));
    if (entry_is(entry, RUN_RUNNING)) {
        struct tenant *tenant =
            tenant_find_owned(service, text_at(diary, "owner"), text_at(entry, "sandbox"));
        attempt->tenant = tenant ? tenant_hold(tenant) : NULL;
        attempt->deadline_ms = number_at(entry, "deadline_ms");
        attempt->phase = HAS_BEGUN;
        attempt->is_unsure = true;
    }
    wake(attempt);
    return attempt;
}

json_t *attempt_news(const struct attempt *attempt) {
    return attempt->news;
}

bool attempt_is_over(const struct attempt *attempt) {
    return attempt->phase == IS_OVER;
}

bool attempt_is_unsure(const struct attempt *attempt) {
    return attempt->is_unsure && attempt->phase != IS_OVER;
}

void attempt_proceed(struct attempt *attempt) {
    if (attempt->phase != NEEDS_LEAVE) return;
    attempt->phase = NEEDS_COMMAND;
    wake(attempt);
}

void attempt_cancel(struct attempt *attempt) {
    conclude(attempt, RUN_CANCELLED, NULL);
}

void attempt_close(struct attempt *attempt) {
    if (!attempt) return;
    attempt->on_news = NULL;
    wake(attempt);
    if (attempt->is_ordering) order_withdraw(&attempt->order);
}
