/* `kiln map`: runs a command or a Python function on each line of a JSON Lines file.
 *
 * Items go from the intake to the crew, and from there to the results. Each holds only a few, and takes no
 * more until the next has room. The map ends with its input, on a signal, or when results cannot be kept. */
#include "host/cli/await.h"
#include "host/cli/command.h"
#include "host/cli/interrupt.h"
#include "host/cli/library.h"
#include "host/cli/map/artifacts.h"
#include "host/cli/map/crew.h"
#include "host/cli/map/intake.h"
#include "host/cli/map/meter.h"
#include "host/cli/map/results.h"
#include "host/cli/say.h"
#include "host/cli/status.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <signal.h>

#define STATUS_SOME_FAILED 1
#define LAST_WORDS_MS 500

struct map {
    struct task task;
    struct journal journal;
    struct site site;
    struct crew crew;
    struct item *next; /* has been measured, and waits for room */
};

/* ---- Before the first item ---- */

static void on_early_signal(int signal) {
    _exit(STATUS_SIGNALED + signal);
}

static int check_not_appending(const struct journal *journal, struct error *err) {
    struct stat output;
    if (journal->earlier_count == 0 || !(fcntl(STDOUT_FILENO, F_GETFL) & O_APPEND) ||
        fstat(STDOUT_FILENO, &output) < 0 || !S_ISREG(output.st_mode) || output.st_size == 0)
        return 0;
    error_format(err, EINVAL,
                 "--resume prints the earlier results too, and stdout would add them to its file");
    return error_remedy(err, "redirect it with > in place of >>");
}

static int prepare_sandboxes(struct map *map, struct error *err) {
    struct kiln_sandbox_options sized = map->task.settings->sandbox;
    struct capacity capacity;
    map->site.task = &map->task;
    if (map->site.venue->open(&map->site, &sized, &capacity, err) < 0) return -1;
    return crew_open(&map->crew, &map->site, &sized, capacity, err);
}

/* The quick checks come first: nobody should wait for a build only to hear of a mistyped path. */
static int prepare(struct map *map, struct settings *settings, char **operands, struct error *err) {
    struct journal *journal = &map->journal;
    uint64_t total = 0;
    if (intake_open(operands[0], err) < 0 ||
        map->site.venue->make_permit(&map->site.permit, settings, err) < 0 ||
        task_make(&map->task, settings, (const char *const *)operands + 1, err) < 0 ||
        journal_open(journal, &map->task, err) < 0 || check_not_appending(journal, err) < 0 ||
        intake_survey(journal, &total, err) < 0)
        return -1;
    if (map->task.artifacts && artifacts_claim(map->task.artifacts, journal->is_resumed, err) < 0) return -1;
    if (prepare_sandboxes(map, err) < 0 || journal_begin(journal, err) < 0 ||
        results_open(journal, settings->map.is_ordered, err) < 0 ||
        intake_start(&map->task, journal, err) < 0)
        return -1;
    return meter_open(total, settings->quiet, err);
}

/* ---- The items ---- */

static bool needs_sandbox(const struct item *item) {
    return !item->is_replayed && !item_has_failed(item);
}

static bool must_stop(const struct map *map) {
    return interrupt_received() || results_failure() || map->site.failure.code;
}

static bool can_place_next(const struct map *map) {
    return map->next && results_have_room() &&
           (!needs_sandbox(map->next) || crew_has_room(&map->crew, map->next));
}

static bool is_through(const struct map *map) {
    const struct error *ignored;
    return !map->next && intake_has_ended(&ignored) && crew_is_idle(&map->crew);
}

static bool has_news(const void *data) {
    const struct map *map = data;
    return must_stop(map) || is_through(map) || can_place_next(map) || (!map->next && intake_has_item());
}

static void take_next(struct map *map) {
    struct item *item = map->next = intake_take();
    struct error err;
    if (needs_sandbox(item) && map->site.venue->measure(&map->site, &item->settings.sandbox, &err) < 0)
        item_fail(item, KILN_FAILED, STATUS_FAILED, &err);
}

static void place_next(struct map *map) {
    struct item *item = TAKE(map->next);
    if (needs_sandbox(item)) {
        crew_run(&map->crew, item);
    } else {
        meter_count(item);
        results_add(item);
    }
}

static void run_items(struct map *map) {
    while (!is_through(map)) {
        meter_draw();
        await(has_news, map, monotonic_ms() + METER_TICK_MS);
        if (must_stop(map)) return;
        if (!map->next && intake_has_item()) take_next(map);
        if (can_place_next(map))
            place_next(map);
        else
            crew_make_way(&map->crew);
    }
}

/* ---- The end ---- */

static bool is_all_stored(const void *data) {
    return crew_has_left(&((const struct map *)data)->crew) && results_are_stored() &&
           outfits_are_revoked(NULL);
}

static bool is_all_written(const void *data) {
    (void)data;
    return results_are_sent() && outlets_are_drained();
}

static bool is_all_written_or_unwanted(const void *data) {
    return is_all_written(data) || interrupt_is_urgent();
}

/* Gives a reader of the results the grace. */
static bool take_signal(int signal, void *data) {
    (void)signal, (void)data;
    return true;
}

static void wind_up(struct map *map) {
    intake_stop();
    item_free(TAKE(map->next));
    crew_stop(&map->crew);
    await(is_all_stored, map, NO_DEADLINE);
    journal_close(&map->journal);
    results_end();
    await(is_all_written_or_unwanted, NULL, NO_DEADLINE);
    meter_close();
    logbook_close(&map->site.logbook, map->task.settings->quiet);
}

static int conclude(const struct map *map) {
    const struct error *failure = results_failure();
    if (interrupt_received()) {
        if (map->journal.path && !map->task.settings->quiet) say("to go on, run it again with --resume");
        return STATUS_SIGNALED + interrupt_received();
    }
    if (failure && failure->code == EPIPE) return STATUS_SIGNALED + SIGPIPE;
    if (!failure && map->site.failure.code) failure = &map->site.failure;
    if (!failure) intake_has_ended(&failure);
    if (failure) return say_failure(failure);
    return meter_has_failures() ? STATUS_SOME_FAILED : 0;
}

static void map_free(struct map *map) {
    intake_stop();
    crew_free(&map->crew);
    library_close(&map->site.broker);
    journal_close(&map->journal);
    task_free(&map->task);
    permit_free(&map->site.permit);
}

static int run_map(struct settings *settings, char **operands) {
    AUTO(map_free) struct map map = {.site.venue = settings->map.uses_server ? &venue_server : &venue_local};
    struct error err;
    interrupt_catch_early(on_early_signal);
    if (prepare(&map, settings, operands, &err) < 0) return say_failure(&err);
    interrupt_catch(take_signal, NULL, SIGNAL_GRACE_MS);
    if (map.site.broker && !settings->skips_audit)
        logbook_open(&map.site.logbook, kiln_broker_home(map.site.broker));

    run_items(&map);
    wind_up(&map);
    int status = conclude(&map);
    await(is_all_written_or_unwanted, NULL, NO_DEADLINE);
    await(is_all_written, NULL, monotonic_ms() + LAST_WORDS_MS);
    return status;
}

const struct command command_map = {
    .path = "kiln map",
    .operands = "INPUT [[--] CMD [ARG...]]",
    .summary = "Run a command or a Python function on each line of a JSON Lines file",
    .details = "INPUT is a file, or - for stdin. The command gets its item as JSON on stdin, and in\n"
               "place of an argument that is exactly {}. Each item gives one line of JSON on stdout.\n"
               "With --resume that goes for the earlier items too.\n"
               "\n"
               "The exit status is 0 if all items succeeded; 1 if any failed; 125 when kiln itself\n"
               "failed; 128+N after signal N.\n"
               "\n"
               "Examples:\n"
               "  kiln map jobs.jsonl --put job.py --timeout 1m -- python3 job.py > results.jsonl\n"
               "  kiln map rows.jsonl --function score.py:score --per-sandbox 100 \\\n"
               "      --journal rows.journal --resume > scores.jsonl\n",
    .options = OPTIONS(
        GROUP("The items",
              {"function", "FILE:NAME", "call this Python function on each, in place of a command",
               TEXT(map.function)},
              {"with-settings", NULL, "each line is {\"item\": VALUE} with options of its own",
               FLAG(map.with_settings)},
              {"server", NULL, "run them on the server, or its cluster, as `kiln create` would",
               FLAG(map.uses_server)},
              {"concurrency", "N", "most sandboxes at once (default: what there is room for)",
               NUMBER(map.concurrency, quantity_count, 1), .letter = 'j'},
              {"per-sandbox", "N", "items that run in one sandbox, in turn (default: 1)",
               NUMBER(map.per_sandbox, quantity_count, 1)},
              {"retries", "N", "further tries for an item whose VM was lost (default: 2)",
               NUMBER(map.retries, quantity_count, 0)},
              {"retry-failed", NULL, "also for one that failed, now or in the journal",
               FLAG(map.retries_failed)}),
        &settings_map_job,
        GROUP("The results", {"ordered", NULL, "print them in the input's order", FLAG(map.is_ordered)},
              {"keep-output", "SIZE", "most stdout, and stderr, in a result (default: 1M)",
               NUMBER(map.kept_output_bytes, quantity_bytes, 0)},
              {"journal", "FILE", "also keep them here, for --resume", TEXT(map.journal)},
              {"resume", NULL, "run only the items that the journal has no result for", FLAG(map.resumes)}),
        &settings_sandbox, &settings_mounts, &settings_machine,
        GROUP(NULL, {"rootfs", "PATH", "boot this disk image, folder or tarball in place of an image",
                     TEXT(sandbox.rootfs)}),
        &settings_limits, &settings_map_copies,
        GROUP(NULL, {"artifacts", "FOLDER", "where each item has that folder, named by its line",
                     TEXT(map.artifacts)}),
        NETWORK_OPTIONS, &settings_audit, &settings_help, &settings_quiet),
    .least_operands = 1,
    .most_operands = ANY_OPERANDS,
    .command_operand = 2,
    .run = run_map,
};
