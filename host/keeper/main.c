/* kiln-keeper: owns one VM, from outside its jail. It starts and saves the VM, and ends it when the broker
 * asks or dies, or when the sandbox's lifetime is over, and it cleans up before it reports. A detached VM
 * it keeps through its broker's death, for the next.
 *
 * `kiln-keeper try PROGRAM...` runs a program in a jail, to see whether that works. */
#include "host/disk/snapshot.h"
#include "host/keeper/alone.h"
#include "host/keeper/held.h"
#include "host/keeper/jail.h"
#include "host/keeper/offspring.h"
#include "host/keeper/priority.h"
#include "host/keeper/programs.h"
#include "host/keeper/save.h"
#include "host/keeper/start.h"
#include "host/keeper/storage.h"
#include "host/keeper/vigil.h"
#include "host/keeper/volumes.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <malloc.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static struct {
    struct plan plan;
    struct machine machine;
    struct running how;
    int claim_fd;
    bool owes_plug;

    /* A save, from its first order on. */
    int session_fd;
    struct save save;
    struct frame_reader save_reader;
    bool owes_save;
} keeper = {.claim_fd = -1, .session_fd = -1};

static void add_to_session(struct bytes piece) {
    struct error err = NO_MEMORY;
    if (keeper.session_fd < 0) keeper.session_fd = storage_scratch(&err);
    if (write_all(keeper.session_fd, piece.data, piece.len) < 0) vigil_end(ENDING_FAULT, &err);
}

static void on_order(const struct control *order, struct frame_reader *reader) {
    const struct plan *plan = &keeper.plan;
    struct error err;
    switch (order->type) {
    case CONTROL_SESSION: add_to_session(order->session.bytes); break;
    case CONTROL_PROMOTE: priority_restore(plan); break;
    case CONTROL_KILL: vigil_end(ENDING_STOPPED, NULL); break;
    case CONTROL_HALT: vigil.owes_halt = true; break;
    case CONTROL_GO_ON: vigil.owes_halt = false; break;
    case CONTROL_PLUG:
        close_fd(&keeper.claim_fd); /* no template may know a volume */
        keeper.owes_plug = true;
        break;
    case CONTROL_HOLD:
        if (held_change(&order->hold, &err) < 0) vigil_end(ENDING_FAULT, &err);
        break;
    case CONTROL_DETACH:
    case CONTROL_READY:
        vigil.is_detached |= order->type == CONTROL_DETACH;
        close_fd(&keeper.claim_fd);
        if (plan->consumes_snapshot) snapshot_remove(plan->snapshots, basename(plan->snapshot), &err);
        break;
    case CONTROL_SAVE:
        if (order->save.purpose == FOR_TEMPLATE && keeper.claim_fd < 0)
            vigil_end(ENDING_FAULT,
                      &(struct error){EPERM, "a VM that has been used cannot become a template", ""});
        keeper.save = order->save;
        keeper.save_reader = *reader;
        *reader = (struct frame_reader){0};
        keeper.owes_save = true;
        break;
    default: break;
    }
}

static void carry_out_save(void) {
    struct frame_reader reader = keeper.save_reader;
    AUTO_CLOSE int session_fd = take_fd(&keeper.session_fd);
    keeper.owes_save = false;
    save_vm(&keeper.machine, &keeper.save, session_fd);
    frame_reader_free(&reader);
    close_fd(&keeper.claim_fd);
}

/* Returns when the VM has to end. */
static void keep(struct error *err) {
    struct machine *machine = &keeper.machine;
    if (machine_open(machine, &keeper.plan, err) < 0 ||
        start_vm(machine, &keeper.how, &keeper.claim_fd, err) < 0) {
        /* A VMM that died of a snapshot, or of this machine, is better explained so than by its status. */
        if (vigil.ending == ENDING_FAULT && (err->code == ENOTSUP || err->code == ENODEV)) vigil.error = *err;
        return;
    }
    keeper.how.cid = machine->cid;
    tell_broker(&(struct control){CONTROL_RUNNING, .running = keeper.how});
    malloc_trim(0);
    for (;;) {
        int has_news = vigil_poll(machine->news_fd, POLLIN, FOR_EVER, err);
        if (has_news < 0 || (has_news && machine->driver->tend(machine, err) < 0)) return;
        if (keeper.owes_save) carry_out_save();
        if (keeper.owes_plug && volumes_plug(machine, err) < 0) return;
        keeper.owes_plug = false;
        if (!vigil_is_alone()) continue;
        close_fd(&keeper.session_fd); /* of a save that was never ordered */
        save_let_go(&keeper.plan);
        if (await_adoption(machine, err) < 0) return;
    }
}

static int try_jail(const char *const *argv) {
    struct error err;
    pid_t pid = jail_start(
        &(struct jail){.argv = argv, .log_fd = STDOUT_FILENO, .cgroup_fd = -1, .max_file_bytes = MIB}, &err);
    int status = pid < 0 ? -1 : program_wait(pid, argv[0], &err);
    if (pid < 0) puts(err.message);
    while (wait(NULL) > 0) continue;
    return status < 0;
}

int main(int argc, char **argv) {
    /* A jail's inner processes become the keeper's to wait for once their bubblewrap has gone. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (argc > 2 && strcmp(argv[1], "try") == 0) return try_jail((const char *const *)argv + 2);

    AUTO(frame_reader_free) struct frame_reader plan_reader = {0};
    if (vigil_begin(&keeper.plan, &plan_reader) < 0 || chdir("/") < 0) {
        fputs("kiln-keeper: this program is started by libkiln; try `kiln run`\n", stderr);
        return 1;
    }
    vigil.machine = &keeper.machine;
    vigil.on_order = on_order;

    struct error err;
    keep(&err);
    vigil_end(ENDING_FAULT, &err);
    close_fd(&keeper.claim_fd);
    uint64_t cpu_ms = offspring_end(&keeper.machine);
    struct ended ended = {(uint64_t)vigil.ending,
                          (uint64_t)vigil.error.code,
                          vigil.error.message,
                          vigil.error.remedy,
                          buffer_bytes(&keeper.machine.console.tail),
                          keeper.how.is_from_template,
                          cpu_ms};
    tell_broker(&(struct control){CONTROL_ENDED, .ended = ended});
    return 0;
}
