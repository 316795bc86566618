/* kiln-gvisor: runs one gVisor sandbox for its keeper, in namespaces of its own. Inside those it is PID 1, so
 * nothing outlives it.
 *
 * `kiln-gvisor unpack FOLDER IMAGE` unpacks an image ahead of its first sandbox. `prune FOLDER` removes the
 * unpacked images that no sandbox is using, and `tidy` those of them whose image has gone. Their files belong
 * to ids that only these namespaces have. */
#include "host/gvisor/ids.h"
#include "host/gvisor/room.h"
#include "host/gvisor/roots.h"
#include "host/gvisor/runsc.h"
#include "host/gvisor/watch.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <signal.h>
#include <sys/prctl.h>

#define PLAN_PATIENCE_S 60
#define LAST_WORDS_S 2

static struct plan plan;
static struct root root;
static char files[PATH_MAX];

/* The keeper kills this process once it has read that. One with no broker does not read it, and sees the
 * status. */
static int report(const struct error *err) {
    fprintf(stderr, "kiln-gvisor: %s\n", err->message);
    control_send(CONTROL_FD,
                 &(struct control){CONTROL_ENDED, .ended = {ENDING_FAULT, (uint64_t)err->code, err->message,
                                                            .remedy = err->remedy}});
    if (getpid() == 1) kill(-1, SIGKILL);
    sleep(LAST_WORDS_S);
    return EXIT_FAILURE;
}

static int run_inside(void) {
    struct error err;
    struct runsc runsc;
    if (room_enter(&plan, files, &err) < 0 || roots_provide(&root, ROOM_UNPACKED, &err) < 0 ||
        room_furnish(&plan, &root, &err) < 0 || runsc_start(&runsc, &plan, root.is_stack, &err) < 0)
        return report(&err);
    control_send(CONTROL_FD, &(struct control){.type = CONTROL_RUNNING});
    int status = watch_sandbox(&runsc, &plan, &err);
    return status < 0 ? report(&err) : status;
}

static int run(void) {
    struct error err;
    if (plan.cgroup[0] && write_all(GVISOR_CGROUP_FD, "0", 1) < 0) {
        error_format_errno(&err, "join the sandbox's cgroup");
        return report(&err);
    }
    close(GVISOR_CGROUP_FD);
    snprintf(files, sizeof files, "%s/%s/files", plan.sandboxes, plan.id);
    if (ids_make_folder(files, &err) < 0 || ids_make_folder(plan.unpacked, &err) < 0 ||
        roots_name(&root, plan.image, &err) < 0)
        return report(&err);
    if (!roots_has(plan.unpacked, &root)) roots_condemn(plan.unpacked, false);
    int status = ids_run(run_inside, &err);
    return status < 0 ? report(&err) : status;
}

static int complain(const struct error *err) {
    fprintf(stderr, "%s%s%s\n", ERROR_WORDS(err));
    return EXIT_FAILURE;
}

static int unpack_inside(void) {
    struct error err;
    return room_enter(&plan, NULL, &err) < 0 || roots_provide(&root, ROOM_UNPACKED, &err) < 0 ? complain(&err)
                                                                                              : 0;
}

static int unpack(const char *folder, const char *image) {
    struct error err;
    plan.unpacked = folder;
    if (ids_make_folder(folder, &err) < 0 || roots_name(&root, image, &err) < 0) return complain(&err);
    if (roots_has(folder, &root)) return 0;
    fprintf(stderr, "kiln: unpacking %s for gVisor, once\n", image);
    roots_condemn(folder, false);
    int status = ids_run(unpack_inside, &err);
    return status < 0 ? complain(&err) : status;
}

static int sweep_inside(void) {
    roots_sweep(plan.unpacked);
    return 0;
}

static int clean(const char *folder, bool takes_all) {
    struct error err;
    plan.unpacked = folder;
    int status = roots_condemn(folder, takes_all) ? ids_run(sweep_inside, &err) : 0;
    return status < 0 ? complain(&err) : status;
}

int main(int argc, char **argv) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (argc == 4 && strcmp(argv[1], "unpack") == 0) return unpack(argv[2], argv[3]);
    if (argc == 3 && strcmp(argv[1], "prune") == 0) return clean(argv[2], true);
    if (argc == 3 && strcmp(argv[1], "tidy") == 0) return clean(argv[2], false);

    AUTO(buffer_free) struct buffer in = {0};
    AUTO(frame_reader_free) struct frame_reader reader = {0};
    struct control order;
    if (argc > 1 || control_await(CONTROL_FD, PLAN_PATIENCE_S, &in, &reader, &order) < 0 ||
        order.type != CONTROL_PLAN) {
        fputs("kiln-gvisor: this program is started by libkiln; try `kiln run --backend gvisor`\n", stderr);
        return EXIT_FAILURE;
    }
    plan = order.plan;
    return run();
}
