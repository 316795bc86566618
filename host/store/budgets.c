#include "host/store/budgets.h"

#include "host/disk/document.h"
#include "host/disk/members.h"
#include "host/store/home_file.h"
#include "host/store/keyring.h"
#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define FORMAT 1

const struct measure_words measure_words[MEASURE_COUNT] = {
    [SANDBOXES_AT_ONCE] = {"sandboxes", "sandboxes", "sandboxes at once"},
    [CPU_SECONDS] = {"cpu_seconds", "cpu-time", "CPU seconds"},
    [MEMORY_GIB_HOURS] = {"memory_gib_hours", "memory-hours", "GiB-hours of memory"},
    [EGRESS_BYTES] = {"egress_bytes", "egress", "bytes of egress"},
    [COST] = {"cost", "cost", "units of money"},
};

struct budgets {
    char path[PATH_MAX];
    json_t *by_key;
    int fd;             /* on the file that was read, so that no later one gets its inode number */
    struct stat status; /* zeroed while there is no file */
};

json_t *value_of_measure(enum measure measure, double amount) {
    bool is_whole = measure == SANDBOXES_AT_ONCE || measure == EGRESS_BYTES;
    return is_whole ? json_integer((json_int_t)(MIN(amount, 1e18) + 0.5)) : json_real(amount);
}

struct figure figure_of(double amount, int decimals) {
    struct figure figure;
    snprintf(figure.text, sizeof figure.text, "%.*f", decimals, MIN(amount, 1e18));
    size_t len = strlen(figure.text);
    while (decimals && figure.text[len - 1] == '0') len--;
    figure.text[len - (figure.text[len - 1] == '.')] = '\0';
    return figure;
}

/* ---- The file ---- */

static const char *name_of(const json_t *budget) {
    return text_at(budget, "name");
}

static bool is_limit(const char *member, const json_t *value) {
    double number = json_number_value(value);
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
        if (strcmp(member, measure_words[measure].member) == 0)
            return json_is_null(value) || (json_is_number(value) && number >= 0 && number <= MOST_BUDGET);
    return false;
}

/* A member that is misspelled would otherwise be a limit that never holds. */
static int check_budget(json_t *budget, struct error *err) {
    const char *member;
    json_t *value;
    if (keyring_check_name(name_of(budget), err) < 0) return -1;
    json_object_foreach(budget, member, value) {
        if (strcmp(member, "name") != 0 && !is_limit(member, value))
            return error_set(err, EINVAL, "\"%.100s\" of %s is not a measure with a number from 0 to 1e15",
                             member, name_of(budget));
    }
    return 0;
}

static int index_budgets(json_t *by_key, const json_t *list, struct error *err) {
    if (!json_is_array(list)) return error_set(err, EINVAL, "\"budgets\" must be a list");
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *budget = json_array_get(list, i);
        if (check_budget(budget, err) < 0) return -1;
        if (json_object_get(by_key, name_of(budget)))
            return error_set(err, EINVAL, "%s has two budgets", name_of(budget));
        if (json_object_set(by_key, name_of(budget), budget) < 0) return error_no_memory(err);
    }
    return 0;
}

/* Returns them by key, or NULL. A file that is not there holds none. */
static json_t *read_budgets(const char *path, struct error *err) {
    json_auto_t *document = NULL, *by_key = json_object();
    *err = NO_MEMORY;
    if (!by_key) return NULL;
    if (document_load(&document, path, FORMAT, err) == 0) {
        if (index_budgets(by_key, json_object_get(document, "budgets"), err) == 0) return TAKE(by_key);
        error_format_context(err, "%s", path);
    }
    if (err->code == EINVAL)
        error_format_remedy(err, "mend the file, or remove it and set the budgets again");
    return err->code == ENOENT ? TAKE(by_key) : NULL;
}

static int write_budgets(const char *home, json_t *by_key, struct error *err) {
    json_auto_t *list = json_array(), *document = json_pack("{si sO}", "format", FORMAT, "budgets", list);
    const char *key;
    json_t *budget;
    json_object_foreach(by_key, key, budget) {
        if (json_object_size(budget) > 1 && json_array_append(list, budget) < 0) return error_no_memory(err);
    }
    AUTO_FREE char *text = json_dumps(document, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    return text ? home_file_replace(home, BUDGETS_FILE, text, err) : error_no_memory(err);
}

json_t *budgets_amend(const char *home, const char *key, json_t *changes, struct error *err) {
    char path[PATH_MAX];
    AUTO_CLOSE int lock = home_file_lock(home, err);
    if (lock < 0 || home_file_path(path, home, BUDGETS_FILE, err) < 0) return NULL;
    json_auto_t *by_key = read_budgets(path, err);
    if (!by_key) return NULL;
    json_auto_t *budget =
        OR_DEFAULT(json_incref(json_object_get(by_key, key)), json_pack("{ss}", "name", key));
    *err = NO_MEMORY;
    if (json_object_update(budget, changes) < 0 || json_object_set(by_key, key, budget) < 0) return NULL;
    for (enum measure measure = 0; measure < MEASURE_COUNT; measure++)
        if (json_is_null(json_object_get(budget, measure_words[measure].member)))
            json_object_del(budget, measure_words[measure].member);
    return json_object_size(changes) && write_budgets(home, by_key, err) < 0 ? NULL : TAKE(budget);
}

/* ---- For a server ---- */

static bool is_current(const struct budgets *budgets) {
    struct stat now;
    const struct stat *then = &budgets->status;
    if (stat(budgets->path, &now) < 0) now = (struct stat){0};
    return budgets->by_key && now.st_ino == then->st_ino && now.st_size == then->st_size &&
           now.st_ctim.tv_sec == then->st_ctim.tv_sec && now.st_ctim.tv_nsec == then->st_ctim.tv_nsec;
}

int budgets_refresh(struct budgets *budgets, struct error *err) {
    if (is_current(budgets)) return 0;
    close_fd(&budgets->fd);
    budgets->fd = open(budgets->path, O_PATH | O_CLOEXEC);
    if (budgets->fd < 0 || fstat(budgets->fd, &budgets->status) < 0) budgets->status = (struct stat){0};
    json_t *by_key = read_budgets(budgets->path, err);
    if (!by_key) return -1;
    json_decref(budgets->by_key);
    budgets->by_key = by_key;
    return 0;
}

int budgets_open(const char *home, struct budgets **budgets, struct error *err) {
    struct budgets *made = calloc(1, sizeof *made);
    if (!made) return error_no_memory(err);
    made->fd = -1;
    if (home_file_path(made->path, home, BUDGETS_FILE, err) < 0 || budgets_refresh(made, err) < 0) {
        budgets_close(made);
        return -1;
    }
    *budgets = made;
    return 0;
}

void budgets_close(struct budgets *budgets) {
    if (!budgets) return;
    close_fd(&budgets->fd);
    json_decref(budgets->by_key);
    free(budgets);
}

const json_t *budgets_find(const struct budgets *budgets, const char *key) {
    return json_object_get(budgets->by_key, key);
}
