#include "host/gvisor/ids.h"

#include "host/keeper/arguments.h"
#include "host/keeper/jail.h"
#include "host/keeper/programs.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define ID_COUNT 65536
#define ROOTS_FIRST_ID 0x6fff0000 /* just below those of VMs' jails */
#define NAMESPACES (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS)

struct kind {
    const char *map, *table;
    struct program mapper;
};

static const struct kind users = {"uid_map", "/etc/subuid", {"newuidmap", "uidmap"}},
                         groups = {"gid_map", "/etc/subgid", {"newgidmap", "uidmap"}};

int ids_make_folder(const char *path, struct error *err) {
    if (make_folders(path, 0700) < 0 || (geteuid() == 0 && lchown(path, ROOTS_FIRST_ID, ROOTS_FIRST_ID) < 0))
        return error_errno(err, "make %s", path);
    return 0;
}

/* Lines are NAME:FIRST:COUNT, where the name may be the user's number. Returns 0 if there is no range. */
static unsigned long find_range(const char *table, const char *name, const char *number) {
    AUTO_FCLOSE FILE *lines = fopen(table, "re");
    for (char line[512], *rest; lines && fgets(line, sizeof line, lines);) {
        const char *owner = strtok_r(line, ":", &rest), *first = strtok_r(NULL, ":", &rest);
        if (first && (strcmp(owner, name) == 0 || strcmp(owner, number) == 0) &&
            strtoul(rest, NULL, 10) >= ID_COUNT - 1)
            return strtoul(first, NULL, 10);
    }
    return 0;
}

static int map_as_user(const struct kind *kind, pid_t pid, id_t own, struct error *err) {
    struct arguments args = {0};
    char mapper[PATH_MAX], output[256];
    const struct passwd *user = getpwuid(geteuid());
    const char *number = arguments_format(&args, "%u", geteuid()), *name = user ? user->pw_name : number;
    unsigned long first = find_range(kind->table, name, number);
    if (!first) {
        error_format(err, EPERM, "gVisor needs subordinate ids, and %s has none for %s", kind->table, name);
        return error_remedy(err,
                            "run `sudo usermod --add-subuids 200000-265535 --add-subgids 200000-265535 %s`, "
                            "or take another free range",
                            name);
    }
    if (program_find(&kind->mapper, mapper, err) < 0) return -1;
    ARGUMENTS_ADD(&args, mapper, arguments_format(&args, "%d", pid), "0", arguments_format(&args, "%u", own),
                  "1", "1", arguments_format(&args, "%lu", first),
                  arguments_format(&args, "%d", ID_COUNT - 1));
    if (program_capture(args.argv, output, sizeof output, err) == 0) return 0;
    return error_remedy(err, "%s is set-uid, and so cannot work in a service with NoNewPrivileges",
                        kind->mapper.name);
}

static int map(const struct kind *kind, pid_t pid, id_t own, struct error *err) {
    if (geteuid() != 0) return map_as_user(kind, pid, own, err);
    char path[48], range[48];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, kind->map);
    snprintf(range, sizeof range, "0 %d %d", ROOTS_FIRST_ID, ID_COUNT);
    if (write_text_at(AT_FDCWD, path, range) == 0) return 0;
    error_format_errno(err, "give gVisor the ids from %d on", ROOTS_FIRST_ID);
    return error_remedy(err, "in a container with few ids, run kiln as a user who has subordinate ones");
}

int ids_run(int (*inside)(void), struct error *err) {
    int ends[2], status = 0;
    if (pipe2(ends, O_CLOEXEC) < 0) return error_errno(err, "open a pipe");
    AUTO_CLOSE int awaited = ends[0], go = ends[1];
    pid_t pid = (pid_t)syscall(SYS_clone, NAMESPACES | SIGCHLD, NULL, NULL, NULL, NULL);
    if (pid < 0) {
        error_format_errno(err, "make gVisor's namespaces");
        return error_remedy(err, JAIL_REMEDY);
    }
    if (pid == 0) {
        close_fd(&go);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        _exit(read(awaited, &(char){0}, 1) == 1 ? inside() : EXIT_FAILURE);
    }
    if (map(&users, pid, geteuid(), err) < 0 || map(&groups, pid, getegid(), err) < 0) return -1;
    if (write_all(go, "", 1) < 0 || waitpid(pid, &status, 0) < 0) return error_errno(err, "wait for gVisor");
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/* A change of user undoes the last two. */
int ids_become_root(struct error *err) {
    if (setgroups(0, NULL) < 0 || setgid(0) < 0 || setuid(0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
        prctl(PR_SET_DUMPABLE, 1) < 0)
        return error_errno(err, "take gVisor's ids");
    return 0;
}
