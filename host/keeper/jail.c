#include "host/keeper/jail.h"

#include "host/keeper/arguments.h"
#include "host/keeper/filter.h"
#include "host/keeper/programs.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>

/* Under root each keeper's jails get a user that nothing else on the machine has. */
#define FIRST_JAIL_ID 0x70000000
#define NOBODY 65534

enum { FILTER_FD = JAIL_MAX_FDS, FIRST_FILE_FD, FD_COUNT = FIRST_FILE_FD + JAIL_MAX_FILES };

static void add_base(struct arguments *args, const char *bubblewrap) {
    ARGUMENTS_ADD(args, bubblewrap, "--unshare-all", "--unshare-user", "--die-with-parent", "--cap-drop",
                  "ALL");
    /* As PID 1, so that the jail holds no helper of bubblewrap's with a looser filter than the program's own.
     */
    ARGUMENTS_ADD(args, "--as-pid-1", "--hostname", "jail", "--seccomp",
                  arguments_format(args, "%d", FILTER_FD));
    ARGUMENTS_ADD(args, "--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev");
    static const char *const loader_paths[] = {"/lib", "/lib64", "/etc/ld.so.cache"};
    for (size_t i = 0; i < COUNT_OF(loader_paths); i++)
        ARGUMENTS_ADD(args, "--ro-bind-try", loader_paths[i], loader_paths[i]);
}

/* An ordinary user's jail runs as the files' owner, and could reopen a descriptor for writing, so it gets
 * read-only mounts. Root's jail cannot reach the paths to mount them, but cannot write to them either. */
static int add_file(struct arguments *args, const struct jail_file *file, int *fd, int fd_inside,
                    struct error *err) {
    if (geteuid() != 0) {
        ARGUMENTS_ADD(args, "--ro-bind", file->host_path, file->path);
        return 0;
    }
    struct stat status;
    *fd = open(file->host_path, O_RDONLY | O_CLOEXEC);
    if (*fd < 0 || fstat(*fd, &status) < 0) return error_errno(err, "open %s", file->host_path);
    if ((status.st_mode & (S_IROTH | S_IWOTH)) != S_IROTH) {
        error_format(err, EACCES, "the jail's user must be able to read %s, and not to write it",
                     file->host_path);
        return error_remedy(err, "run chmod o+r,o-w on that file");
    }
    ARGUMENTS_ADD(args, "--symlink", arguments_format(args, "/proc/self/fd/%d", fd_inside), file->path);
    return 0;
}

/* By way of numbers above them all, so that no descriptor is overwritten before its own turn. */
static int arrange_fds(int fds[static FD_COUNT]) {
    for (int i = 0; i < FD_COUNT; i++)
        if (fds[i] >= 0 && (fds[i] = fcntl(fds[i], F_DUPFD, FD_COUNT)) < 0) return -1;
    for (int i = 0; i < FD_COUNT; i++) {
        if (fds[i] < 0)
            close(i);
        else if (dup2(fds[i], i) < 0)
            return -1;
    }
    closefrom(FD_COUNT);
    return 0;
}

/* The one after the last of the jail's own is /dev/kvm. NULL for one that it does not have. */
static const char *node_at(const struct jail *jail, size_t index) {
    return index < JAIL_MAX_NODES ? jail->nodes[index] : jail->uses_kvm ? "/dev/kvm" : NULL;
}

static int leave_root(const struct jail *jail, pid_t keeper) {
    gid_t groups[JAIL_MAX_NODES + 1];
    size_t count = 0;
    struct stat node;
    for (size_t i = 0; i <= JAIL_MAX_NODES; i++)
        if (node_at(jail, i) && stat(node_at(jail, i), &node) == 0 && node.st_gid != 0)
            groups[count++] = node.st_gid;
    if (setgroups(count, groups) < 0) return -1;
    /* In a container that maps only the usual 65536 ids, the spare range does not exist. */
    id_t id = FIRST_JAIL_ID + (id_t)keeper;
    if (setgid(id) < 0 && setgid(id = NOBODY) < 0) return -1;
    return setuid(id);
}

static int enter(const struct jail *jail, int fds[static FD_COUNT], pid_t keeper) {
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (jail->cgroup_fd >= 0 && write_all(jail->cgroup_fd, "0", 1) < 0) return -1;
    /* QEMU asks for huge pages even for its small tables. Only KVM gains enough from them to pay for that. */
    if (!jail->uses_kvm) prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){jail->max_file_bytes, jail->max_file_bytes});
    if (jail->max_memory_bytes)
        setrlimit(RLIMIT_AS, &(struct rlimit){jail->max_memory_bytes, jail->max_memory_bytes});
    if (jail->locked_bytes)
        setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){jail->locked_bytes, jail->locked_bytes});
    if (setpgid(0, 0) < 0 || arrange_fds(fds) < 0 || (geteuid() == 0 && leave_root(jail, keeper) < 0))
        return -1;
    /* Last, since changing user clears it. */
    return prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != keeper ? -1 : 0;
}

static pid_t fork_jail(const struct jail *jail, const struct arguments *args, int fds[static FD_COUNT],
                       struct error *err) {
    pid_t keeper = getpid(), pid = fork();
    if (pid < 0) return error_errno(err, "start a jail");
    if (pid > 0) {
        setpgid(pid, pid); /* the child does too; whichever is first, the group exists on return */
        return pid;
    }
    dup2(jail->log_fd, STDERR_FILENO);
    if (enter(jail, fds, keeper) == 0) execve(args->argv[0], (char *const *)args->argv, (char *[]){NULL});
    perror("jail: set up");
    _exit(1);
}

struct own_fds {
    int null, filter, files[JAIL_MAX_FILES];
};

static void close_own_fds(struct own_fds *own) {
    close_fd(&own->null);
    close_fd(&own->filter);
    for (int i = 0; i < JAIL_MAX_FILES; i++) close_fd(&own->files[i]);
}

void jail_add_file(struct jail *jail, const char *host_path, const char *path) {
    struct jail_file *file = jail->files;
    while (file->path) file++;
    *file = (struct jail_file){host_path, path};
}

pid_t jail_start(const struct jail *jail, struct error *err) {
    char bubblewrap[PATH_MAX];
    AUTO(close_own_fds) struct own_fds own = {-1, -1, {[0 ... JAIL_MAX_FILES - 1] = -1}};
    if (program_find(&bubblewrap_program, bubblewrap, err) < 0 ||
        (own.filter = filter_create(jail->opens_stdin_to_write, err)) < 0)
        return -1;
    own.null = open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (own.null < 0) return error_errno(err, "open /dev/null");

    struct arguments args = {0};
    int fds[FD_COUNT] = {own.null, jail->log_fd, jail->log_fd, [FILTER_FD] = own.filter};
    for (int i = 3; i < JAIL_MAX_FDS; i++) fds[i] = OR_DEFAULT(jail->fds[i], -1);
    add_base(&args, bubblewrap);
    for (int i = 0; i < JAIL_MAX_FILES; i++) {
        if (jail->files[i].path &&
            add_file(&args, &jail->files[i], &own.files[i], FIRST_FILE_FD + i, err) < 0)
            return -1;
        fds[FIRST_FILE_FD + i] = own.files[i];
    }
    for (size_t i = 0; i <= JAIL_MAX_NODES; i++)
        if (node_at(jail, i)) ARGUMENTS_ADD(&args, "--dev-bind", node_at(jail, i), node_at(jail, i));
    if (jail->more) arguments_add_all(&args, jail->more);
    ARGUMENTS_ADD(&args, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/", "--");
    arguments_add_all(&args, jail->argv);
    return arguments_check(&args, err) < 0 ? -1 : fork_jail(jail, &args, fds, err);
}
