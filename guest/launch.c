#include "guest/launch.h"

#include "protocol/base/text.h"
#include <link.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STACK_BYTES (256 * KIB)
#define ALIGNMENT 64

/* On x86-64 a thread's variables end at its thread pointer, where the C library's record of it begins. The
 * head of that record is ABI: its own address, and the stack protector's canary. */
#define THREAD_HEAD_BYTES 64
#define THREAD_RECORD_BYTES (4 * KIB)

struct launch {
    struct start start;
    struct child_fds fds;
    char *stack, *thread_pointer;
    char memory[]; /* holds those two, and what `start` points to */
};

/* A service that shared its memory with a job could be killed with that job, as PID 1 never is. */
bool launch_suits(const struct start *start) {
    static pid_t own_pid;
    if (!own_pid) own_pid = getpid();
    return own_pid == 1 && strcmp(start->operation, "run") == 0 && !start->leases.names[0];
}

static int find_thread_variables(struct dl_phdr_info *program, size_t size, void *bytes) {
    (void)size;
    for (const ElfW(Phdr) *part = program->dlpi_phdr; part < program->dlpi_phdr + program->dlpi_phnum; part++)
        if (part->p_type == PT_TLS) *(size_t *)bytes = roundup(part->p_memsz, part->p_align);
    return 1;
}

static size_t thread_variable_bytes(void) {
    static size_t bytes;
    if (!bytes) dl_iterate_phdr(find_thread_variables, &bytes);
    return bytes;
}

/* Each of these takes what it needs from *spare. */

static void *take(char **spare, size_t bytes) {
    char *taken = *spare + -(uintptr_t)*spare % ALIGNMENT;
    *spare = taken + bytes;
    return taken;
}

static char *copy_thread(char **spare) {
    size_t below = thread_variable_bytes(), padded = roundup(below, ALIGNMENT);
    char *pointer = (char *)take(spare, padded + THREAD_RECORD_BYTES) + padded;
    memset(pointer, 0, THREAD_RECORD_BYTES);
    memcpy(pointer - below, (char *)__builtin_thread_pointer() - below, below + THREAD_HEAD_BYTES);
    *(void **)pointer = pointer;
    return pointer;
}

static const char *copy_text(char **spare, const char *text) {
    const char *copy = *spare;
    *spare = stpcpy(*spare, text) + 1;
    return copy;
}

static const char *const *copy_texts(char **spare, const char *const *texts) {
    size_t count = text_count(texts);
    const char **copy = take(spare, (count + 1) * sizeof *copy);
    for (size_t i = 0; i <= count; i++) copy[i] = texts[i] ? copy_text(spare, texts[i]) : NULL;
    return copy;
}

static size_t bytes_of(const char *const *texts) {
    size_t bytes = ALIGNMENT + sizeof *texts;
    for (; *texts; texts++) bytes += sizeof *texts + strlen(*texts) + 1;
    return bytes;
}

/* The child makes its own lists of both on its stack. */
static size_t stack_bytes_for(const struct start *start) {
    return roundup(STACK_BYTES + bytes_of(start->argv) + bytes_of(start->env), ALIGNMENT);
}

struct launch *launch_new(const struct start *start, const struct child_fds *fds) {
    size_t text_bytes = bytes_of(start->argv) + bytes_of(start->env) +
                        bytes_of((const char *const[]){start->user, start->workdir, NULL});
    size_t thread_bytes = thread_variable_bytes() + THREAD_RECORD_BYTES + 2UL * ALIGNMENT;
    struct launch *launch =
        malloc(sizeof *launch + ALIGNMENT + stack_bytes_for(start) + thread_bytes + text_bytes);
    if (!launch) return NULL;

    char *spare = launch->memory;
    launch->stack = take(&spare, stack_bytes_for(start));
    launch->thread_pointer = copy_thread(&spare);
    launch->fds = *fds;
    launch->start = (struct start){.operation = "run", .input = start->input, .terminal = start->terminal};
    launch->start.argv = copy_texts(&spare, start->argv);
    launch->start.env = copy_texts(&spare, start->env);
    launch->start.user = copy_text(&spare, start->user);
    launch->start.workdir = copy_text(&spare, start->workdir);
    return launch;
}

static void enter(const struct launch *launch) {
    child_main(&launch->start, &launch->fds);
}

/* The C library has no clone3, and a child that is born on a new stack cannot return from syscall(). */
pid_t launch_clone(struct launch *launch, struct clone_args args) {
    args.flags |= CLONE_VM | CLONE_SETTLS;
    args.stack = (uintptr_t)launch->stack;
    args.stack_size = stack_bytes_for(&launch->start);
    args.tls = (uintptr_t)launch->thread_pointer;

    long result = SYS_clone3;
    __asm__ volatile("syscall\n"
                     "test %%rax, %%rax\n"
                     "jnz 1f\n"
                     "mov %[launch], %%rdi\n"
                     "call *%[enter]\n"
                     "1:"
                     : "+a"(result)
                     : "D"(&args), "S"(sizeof args), [launch] "d"(launch), [enter] "b"(enter)
                     : "rcx", "r11", "memory", "cc");
    if (result >= 0) return (pid_t)result;
    errno = (int)-result;
    return -1;
}
