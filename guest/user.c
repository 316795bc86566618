#include "guest/user.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <grp.h>
#include <string.h>

#define MAX_GROUPS 256
#define MAX_LINE_BYTES (64 * KIB)
#define NO_ID ((id_t)-1)

/* The fields of a line of /etc/passwd, and of /etc/group. */
enum { NAME, ID = 2, GROUP_ID, HOME = 5, SHELL, FIELD_COUNT, MEMBERS = 3 };

/* One of those files, read a line at a time. The C library's readers allocate, which a launched child must
 * not. A line that is too long ends the file. */
struct table {
    int fd;
    char *fields[FIELD_COUNT]; /* empty where the line has too few */
    char *next, *end;
    char text[MAX_LINE_BYTES + 1];
};

static void table_open(struct table *table, const char *path) {
    table->fd = open(path, O_RDONLY | O_CLOEXEC);
    table->next = table->end = table->text;
    table->text[0] = '\0';
}

static void table_close(struct table *table) {
    close_fd(&table->fd);
}

static char *next_line(struct table *table) {
    char *newline;
    while (!(newline = memchr(table->next, '\n', (size_t)(table->end - table->next)))) {
        size_t kept = (size_t)(table->end - table->next);
        table->next = memmove(table->text, table->next, kept);
        table->end = table->text + kept;
        if (kept == MAX_LINE_BYTES) return NULL;
        ssize_t got = read(table->fd, table->end, MAX_LINE_BYTES - kept);
        if (got < 0 || (got == 0 && kept == 0)) return NULL;
        if (got == 0) *table->end++ = '\n';
        table->end += got;
    }
    char *line = table->next;
    *newline = '\0';
    table->next = newline + 1;
    return line;
}

static id_t parse_id(const char *text) {
    uint64_t id = 0;
    const char *at = text;
    for (; *at >= '0' && *at <= '9' && id < NO_ID; at++) id = id * 10 + (uint64_t)(*at - '0');
    return at > text && !*at && id < NO_ID ? (id_t)id : NO_ID;
}

static bool table_next(struct table *table) {
    for (char *at; (at = next_line(table));) {
        for (int i = 0; i < FIELD_COUNT; i++) {
            table->fields[i] = at;
            while (*at && *at != ':') at++;
            if (*at) *at++ = '\0';
        }
        if (table->fields[NAME][0] != '#' && parse_id(table->fields[ID]) != NO_ID) return true;
    }
    return false;
}

/* Opens a table, and stops at the first line with either the name or the id. */
static bool table_find(struct table *table, const char *path, const char *name, id_t id) {
    table_open(table, path);
    while (table_next(table))
        if (parse_id(table->fields[ID]) == id || strcmp(table->fields[NAME], name) == 0) return true;
    return false;
}

static void copy_text(char *out, size_t out_size, const char *text) {
    *(char *)mempcpy(out, text, strnlen(text, out_size - 1)) = '\0';
}

#define COPY_TEXT(array, text) copy_text(array, sizeof(array), text)

static bool follows_containers;

void user_follow_containers(void) {
    follows_containers = true;
}

static int set_account(struct user *user, const char *name, struct error *err) {
    id_t id = name[0] && strcmp(name, "root") != 0 ? parse_id(name) : 0;
    AUTO(table_close) struct table accounts;
    bool is_known = table_find(&accounts, "/etc/passwd", name, id);
    user->uid = is_known ? parse_id(accounts.fields[ID]) : id;
    user->gid = is_known ? parse_id(accounts.fields[GROUP_ID]) : id;
    if (user->gid == NO_ID) return error_set(err, EINVAL, "the image has no user \"%s\"", name);

    if (!is_known && follows_containers) user->gid = 0;

    COPY_TEXT(user->name, is_known ? accounts.fields[NAME] : name);
    COPY_TEXT(user->home, is_known ? accounts.fields[HOME] : "/");
    COPY_TEXT(user->shell, is_known ? accounts.fields[SHELL] : "/bin/sh");
    return 0;
}

static int set_group(struct user *user, const char *name, struct error *err) {
    AUTO(table_close) struct table groups;
    user->gid = parse_id(table_find(&groups, "/etc/group", name, NO_ID) ? groups.fields[ID] : name);
    return user->gid == NO_ID ? error_set(err, EINVAL, "the image has no group \"%s\"", name) : 0;
}

int user_find(const char *spec, struct user *user, struct error *err) {
    char name[LOGIN_NAME_MAX];
    COPY_TEXT(name, spec);
    *strchrnul(name, ':') = '\0';
    if (set_account(user, name, err) < 0) return -1;
    const char *colon = strchr(spec, ':');
    return colon && colon[1] ? set_group(user, colon + 1, err) : 0;
}

static size_t list_groups(const struct user *user, gid_t groups[static MAX_GROUPS]) {
    size_t count = 0;
    groups[count++] = user->gid;
    AUTO(table_close) struct table table;
    for (table_open(&table, "/etc/group"); table_next(&table);)
        for (char *rest = table.fields[MEMBERS]; rest && *rest && count < MAX_GROUPS;)
            if (strcmp(strsep(&rest, ","), user->name) == 0) groups[count++] = parse_id(table.fields[ID]);
    return count;
}

int user_become(const struct user *user, struct error *err) {
    gid_t groups[MAX_GROUPS];
    if (setgroups(list_groups(user, groups), groups) < 0 || setgid(user->gid) < 0 || setuid(user->uid) < 0)
        return error_errno(err, "become the user %s", user->name);
    return 0;
}

int user_resolve_path(const struct user *user, const char *path, char out[static PATH_MAX],
                      struct error *err) {
    const char *rest = path, *home = user->home;
    if (path[0] == '/')
        home = "";
    else if ((path[0] == '~' || path[0] == '.') && (path[1] == '/' || !path[1]))
        rest += 1 + strspn(path + 1, "/");

    bool joined = home[0] && rest[0] && home[strlen(home) - 1] != '/';
    if (text_format(out, PATH_MAX, "%s%s%s", home, joined ? "/" : "", rest) < 0)
        return error_errno(err, "%s", path);
    return 0;
}

/* A listing asks for the same few ids over and over. */
struct remembered {
    id_t id;
    char name[LOGIN_NAME_MAX];
};

static const char *name_of(id_t id, const char *path, struct remembered *last) {
    if (last->id == id) return last->name;
    last->id = id;
    AUTO(table_close) struct table table;
    if (table_find(&table, path, "", id))
        COPY_TEXT(last->name, table.fields[NAME]);
    else
        snprintf(last->name, sizeof last->name, "%u", id);
    return last->name;
}

const char *user_name_of(uid_t uid) {
    static struct remembered last = {.id = NO_ID};
    return name_of(uid, "/etc/passwd", &last);
}

const char *group_name_of(gid_t gid) {
    static struct remembered last = {.id = NO_ID};
    return name_of(gid, "/etc/group", &last);
}
