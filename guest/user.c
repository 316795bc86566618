#include "guest/user.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <ctype.h>
#include <grp.h>
#include <pwd.h>
#include <string.h>

#define MAX_GROUPS 256
#define NO_ID ((id_t)-1)

static id_t parse_id(const char *text) {
    char *end;
    unsigned long long id = strtoull(text, &end, 10);
    return isdigit((unsigned char)text[0]) && !*end && id < NO_ID ? (id_t)id : NO_ID;
}

/* These two match on the name or on the id, and return libc's static entry. */

static const struct passwd *find_account(const char *name, id_t id) {
    AUTO_FCLOSE FILE *file = fopen("/etc/passwd", "re");
    for (const struct passwd *account; file && (account = fgetpwent(file));)
        if (account->pw_uid == id || strcmp(account->pw_name, name) == 0) return account;
    return NULL;
}

static const struct group *find_group(const char *name, id_t id) {
    AUTO_FCLOSE FILE *file = fopen("/etc/group", "re");
    for (const struct group *group; file && (group = fgetgrent(file));)
        if (group->gr_gid == id || strcmp(group->gr_name, name) == 0) return group;
    return NULL;
}

static int set_account(struct user *user, const char *name, struct error *err) {
    id_t id = name[0] && strcmp(name, "root") != 0 ? parse_id(name) : 0;
    const struct passwd *account = find_account(name, id);
    if (!account && id == NO_ID) return error_set(err, EINVAL, "the image has no user \"%s\"", name);

    user->uid = account ? account->pw_uid : id;
    user->gid = account ? account->pw_gid : id;
    snprintf(user->name, sizeof user->name, "%s", account ? account->pw_name : name);
    snprintf(user->home, sizeof user->home, "%s", account && account->pw_dir ? account->pw_dir : "/");
    snprintf(user->shell, sizeof user->shell, "%s",
             account && account->pw_shell ? account->pw_shell : "/bin/sh");
    return 0;
}

int user_find(const char *spec, struct user *user, struct error *err) {
    const char *colon = strchrnul(spec, ':');
    char name[LOGIN_NAME_MAX];
    snprintf(name, sizeof name, "%.*s", (int)(colon - spec), spec);
    if (set_account(user, name, err) < 0) return -1;
    if (!colon[0] || !colon[1]) return 0;

    const struct group *group = find_group(colon + 1, NO_ID);
    user->gid = group ? group->gr_gid : parse_id(colon + 1);
    return user->gid == NO_ID ? error_set(err, EINVAL, "the image has no group \"%s\"", colon + 1) : 0;
}

static size_t list_groups(const struct user *user, gid_t groups[static MAX_GROUPS]) {
    size_t count = 0;
    groups[count++] = user->gid;
    AUTO_FCLOSE FILE *file = fopen("/etc/group", "re");
    for (const struct group *group; file && (group = fgetgrent(file));)
        for (char **member = group->gr_mem; *member && count < MAX_GROUPS; member++)
            if (strcmp(*member, user->name) == 0) groups[count++] = group->gr_gid;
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

static void remember(struct remembered *last, id_t id, const char *name) {
    last->id = id;
    if (name)
        snprintf(last->name, sizeof last->name, "%s", name);
    else
        snprintf(last->name, sizeof last->name, "%u", id);
}

const char *user_name_of(uid_t uid) {
    static struct remembered last = {.id = NO_ID};
    if (last.id != uid) {
        const struct passwd *account = find_account("", uid);
        remember(&last, uid, account ? account->pw_name : NULL);
    }
    return last.name;
}

const char *group_name_of(gid_t gid) {
    static struct remembered last = {.id = NO_ID};
    if (last.id != gid) {
        const struct group *group = find_group("", gid);
        remember(&last, gid, group ? group->gr_name : NULL);
    }
    return last.name;
}
