#include "host/broker/kept.h"

#include "host/broker/adopt.h"
#include "host/broker/bring_up.h"
#include "host/broker/console.h"
#include "host/broker/holding.h"
#include "host/broker/jobs.h"
#include "host/broker/seed.h"
#include "host/broker/session.h"
#include "host/broker/snapshots.h"
#include "host/broker/warm.h"
#include "host/vmm/tsc.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"

#define MAKING_IN_SILENCES 3 /* a template's maker boots, warms up and is saved */
#define HOSTED_TASKS 8192    /* where each of a guest's threads takes some on the host */
#define GET_LIMIT_IN_DISKS 4 /* the image's files and sparse ones can be larger than the disk */

/* ---- The lifetime, which each keeper is told what is left of ---- */

static uint64_t life_left_ms(const kiln_sandbox *sandbox) {
    const struct kept *kept = &sandbox->kept;
    if (!kept->life_left_ms || !kept->life_since_ms) return kept->life_left_ms;
    return kept->life_left_ms -
           MIN(fresh_now_ms(sandbox->broker->loop) - kept->life_since_ms, kept->life_left_ms - 1);
}

void kept_queue_lifetime(kiln_sandbox *sandbox) {
    struct lifetime lifetime = {sandbox->kept.is_overdue ? 1 : life_left_ms(sandbox),
                                !sandbox->kept.life_since_ms, sandbox->options.on_lifetime};
    vm_queue(&sandbox->kept.vm, &(struct control){CONTROL_LIFETIME, .lifetime = lifetime});
}

static void order_lifetime(kiln_sandbox *sandbox) {
    struct kept *kept = &sandbox->kept;
    if (sandbox->options.on_lifetime && kept->life_left_ms && kept->life_since_ms)
        alarm_set(kept->life_alarm, life_left_ms(sandbox));
    else
        alarm_stop(kept->life_alarm);
    kept_queue_lifetime(sandbox);
    vm_flush(&kept->vm);
}

static void on_life_alarm(void *data) {
    kiln_sandbox *sandbox = data;
    sandbox->kept.life_left_ms = 0;
    sandbox->kept.is_overdue = sandbox->kept.owes_on_lifetime = true;
    sandbox_wake(sandbox);
}

void kept_stop_lifetime(kiln_sandbox *sandbox) {
    sandbox->kept.life_left_ms = life_left_ms(sandbox);
    sandbox->kept.life_since_ms = 0;
    order_lifetime(sandbox);
}

void kept_start_lifetime(kiln_sandbox *sandbox) {
    sandbox->kept.life_since_ms = fresh_now_ms(sandbox->broker->loop);
    order_lifetime(sandbox);
}

static void set_lifetime(kiln_sandbox *sandbox, uint64_t left_ms) {
    sandbox->kept.life_left_ms = left_ms;
    sandbox->kept.is_overdue = sandbox->kept.owes_on_lifetime = sandbox->kept.takes_keepers_lifetime = false;
    if (sandbox->kept.life_since_ms)
        kept_start_lifetime(sandbox);
    else
        order_lifetime(sandbox);
}

/* ---- Becoming ready ---- */

static void on_running(kiln_sandbox *sandbox, struct running how) {
    struct kept *kept = &sandbox->kept;
    AUTO(buffer_free) struct buffer session = kept->session;
    struct error err;
    kept->session = (struct buffer){0};
    kept->how = how;
    sandbox->link.cid = (uint32_t)how.cid;
    alarm_close(&kept->knock_alarm);
    if (how.is_from_template) sandbox->origin = "template";
    bool boots_services = session.len == 0 && !kept->was_adopted && bring_up_is_needed(&sandbox->image) &&
                          !(sandbox->options.flags & KILN_SANDBOX_IDLE);
    kept->services = boots_services ? OWES_BRINGING_UP : IS_UP;
    if (session.len == 0)
        link_start(&sandbox->link);
    else if (session_read(sandbox, &session, &err) == 0)
        link_renew(&sandbox->link);
    else
        sandbox_lose(sandbox, &err);
}

static void on_answer(kiln_sandbox *sandbox, const struct answer *answer) {
    struct kept *kept = &sandbox->kept;
    struct error err;
    if (adopt_check_answer(sandbox, answer, &err) < 0) {
        sandbox_lose(sandbox, &err);
        return;
    }
    sandbox->last_job_id = answer->last_job_id;
    if (kept->takes_keepers_lifetime)
        set_lifetime(sandbox, answer->life_left_ms);
    else
        order_lifetime(sandbox);
}

static void on_report(struct vm *vm, const struct control *report) {
    kiln_sandbox *sandbox = CONTAINER_OF(vm, kiln_sandbox, kept.vm);
    const struct bytes *piece = &report->session.bytes;
    struct error err;
    if (report->type == CONTROL_SAVED) saving_on_saved(sandbox, &report->saved);
    if (report->type == CONTROL_ANSWER) on_answer(sandbox, &report->answer);
    if (sandbox->is_ending || sandbox->kept.failure.code) return;
    if (report->type == CONTROL_HOLD && holding_take(sandbox, &report->hold, &err) < 0)
        sandbox_lose(sandbox, &err);
    if (report->type == CONTROL_SESSION && buffer_append(&sandbox->kept.session, piece->data, piece->len) < 0)
        sandbox_lose(sandbox, &NO_MEMORY);
    if (report->type == CONTROL_RUNNING && !saving_on_running(sandbox)) on_running(sandbox, report->running);
}

static void on_room(struct vm *vm) {
    jobs_wake(CONTAINER_OF(vm, kiln_sandbox, kept.vm));
}

/* Either way a greeting follows, and with it the sandbox is ready. */
static void on_warm(kiln_sandbox *sandbox, bool is_warm) {
    struct error ignored;
    if (sandbox->is_ending) return;
    if (is_warm && saving_begin(sandbox, FOR_TEMPLATE, sandbox->kept.make.template, &ignored) == 0) return;
    sandbox->kept.how.makes_template = false;
    link_cut(&sandbox->link);
}

static void on_brought_up(kiln_sandbox *sandbox, const struct error *failure) {
    if (sandbox->is_ending || sandbox->kept.services != IS_BEING_BROUGHT_UP) return;
    sandbox->kept.services = IS_UP;
    if (failure)
        sandbox_lose(sandbox, failure);
    else
        link_cut(&sandbox->link);
}

static bool is_ready(kiln_sandbox *sandbox) {
    struct kept *kept = &sandbox->kept;
    struct error err;
    if (kept->services == OWES_BRINGING_UP) {
        kept->services = IS_BEING_BROUGHT_UP;
        if (bring_up(sandbox, on_brought_up, &err) < 0) sandbox_lose(sandbox, &err);
    }
    if (kept->services != IS_UP) return false;
    if (kept->how.makes_template && sandbox->can_freeze && !kept->is_warming)
        kept->is_warming = warm_up(sandbox, on_warm) == 0;
    /* Once a caller may have used it, it must never become a template. */
    kept->how.makes_template &= kept->is_warming;
    if (kept->how.makes_template) return false;
    mounting_begin(sandbox);
    if (!mounting_is_done(sandbox)) return false;
    /* One order, so that no death can come between the removal of a pause and the VM's detaching. */
    holding_begin(sandbox);
    if (!kept->told_keeper && !kept->vm.is_detached)
        vm_order(&kept->vm, &(struct control){.type = CONTROL_READY});
    if (kept->how.was_halted) vm_order(&kept->vm, &(struct control){.type = CONTROL_GO_ON});
    kept->how.was_halted = false;
    kept->told_keeper = true;
    seed_leave(sandbox);
    return true;
}

/* ---- Ending ---- */

static void mark_gone(void *data) {
    kiln_sandbox *sandbox = data;
    sandbox->is_gone = true;
    sandbox_wake(sandbox);
}

static void kill_vm(kiln_sandbox *sandbox) {
    struct kept *kept = &sandbox->kept;
    vm_kill(&kept->vm);
    if (vm_is_there(&kept->vm) || kept->is_settled) return;
    kept->is_settled = true;
    seed_leave(sandbox);
    kiln_broker *broker = sandbox->broker;
    bool has_unwanted_pause = sandbox->saving.discards_pause && saving_owns_pause(sandbox);
    if (!has_unwanted_pause ||
        snapshots_remove_later(broker->loop, broker->paths.snapshots, sandbox->id, mark_gone, sandbox) < 0)
        mark_gone(sandbox);
}

/* A detached sandbox ends later; see `leave`. */
static void let_go(kiln_sandbox *sandbox) {
    if (sandbox->kept.vm.is_detached && !sandbox->is_ending) {
        sandbox->is_leaving = true;
        sandbox_wake(sandbox);
        return;
    }
    sandbox_cancel(sandbox);
}

/* A save goes to its end first, since only the greeting after it thaws the jobs. */
static void leave(kiln_sandbox *sandbox) {
    const struct saving *saving = &sandbox->saving;
    if (saving_owes_callback(sandbox) || (sandbox->is_ready && saving->was_held && saving->phase != PAUSED))
        return;
    jobs_leave(sandbox);
    vm_leave(&sandbox->kept.vm);
    sandbox_end(sandbox, KILN_CANCELLED, NULL);
    jobs_cancel(sandbox);
    if (sandbox->kept.vm.awaits_answer) vm_hang_up(&sandbox->kept.vm);
}

static int boot_after_all(kiln_sandbox *sandbox, struct error *err) {
    const struct paths *paths = &sandbox->broker->paths;
    AUTO(blueprint_close) struct blueprint blueprint;
    sandbox->origin = "boot";
    return blueprint_make(&blueprint, paths, &sandbox->options, NULL, err) < 0
               ? -1
               : kept_launch(sandbox, &blueprint, err);
}

/* A back end that "auto" chose may turn out not to work on this machine. */
static bool has_another_backend(const kiln_sandbox *sandbox, const struct error *err) {
    const struct kept *kept = &sandbox->kept;
    return err->code == ENODEV && !sandbox->is_ready && !vm_is_there(&kept->vm) &&
           !sandbox->options.snapshot && !kept->is_forked &&
           backend_pass_over(kept->make.backend, sandbox->options.backend);
}

/* A template is only a cache, and a pause is still on disk. The next step is taken once the VM has gone. */
static bool recover(kiln_sandbox *sandbox, const struct error *err) {
    struct kept *kept = &sandbox->kept;
    if (kept->was_adopted && !sandbox->is_ready) {
        adopt_fail(sandbox, err);
        return true;
    }
    bool is_templates_fault = kept->how.is_from_template && !sandbox->is_ready;
    bool starts_anew = has_another_backend(sandbox, err) || is_templates_fault;
    if (vm_is_there(&kept->vm) && saving_on_guest_lost(sandbox)) return true;
    if (!starts_anew && !saving_has_pause(sandbox)) return false;
    link_hold(&sandbox->link);
    if (!kept->failure.code) kept->failure = *err;
    vm_kill(&kept->vm);
    if (vm_is_there(&kept->vm)) return true;

    struct error failure = kept->failure;
    kept->failure.code = 0;
    kept->how = (struct running){0};
    buffer_free(&kept->session);
    free(TAKE(sandbox->console));
    kept->distrusts_template |= is_templates_fault;
    if (!starts_anew)
        saving_on_vm_gone(sandbox, &failure);
    else if (boot_after_all(sandbox, &failure) < 0)
        sandbox_lose(sandbox, &failure);
    return true;
}

static void on_vm_gone(struct vm *vm, const struct ended *ended) {
    kiln_sandbox *sandbox = CONTAINER_OF(vm, kiln_sandbox, kept.vm);
    bool is_fault = ended->ending == ENDING_FAULT;
    sandbox->kept.how.is_from_template |= ended->is_from_template;
    sandbox->kept.cpu_ms = MAX(sandbox->kept.cpu_ms, ended->cpu_ms);
    sandbox->broker->has_swept &= !is_fault; /* a killed keeper leaves its folder */
    sandbox->console = console_last_lines(ended->console);
    if (ended->ending == ENDING_LIFETIME) {
        link_drain(&sandbox->link);
        sandbox_expire(sandbox);
        return;
    }
    struct error err = {ECONNABORTED, "the guest powered off or reset itself", ""};
    if (is_fault) {
        error_format(&err, (int)ended->error, "%s", ended->message);
        error_format_remedy(&err, "%s", ended->remedy);
    }
    if (!is_fault || !sandbox->is_ready) console_explain(ended->console, &err);
    if (sandbox->is_ready && sandbox->saving.phase == NOT_SAVING) link_drain(&sandbox->link);
    sandbox_lose(sandbox, &err);
}

/* ---- Starting ---- */

int kept_init(kiln_sandbox *sandbox, struct error *err) {
    static const struct owner keeper = {kill_vm, let_go, leave, set_lifetime, is_ready, recover};
    sandbox->owner = &keeper;
    sandbox->link.captures = !sandbox->options.bridge;
    sandbox->kept.life_alarm = alarm_open(sandbox->broker->loop, on_life_alarm, sandbox);
    if (!sandbox->kept.life_alarm) return error_no_memory(err);
    sandbox->kept.life_left_ms = sandbox->options.lifetime_ms;
    kept_start_lifetime(sandbox);
    return 0;
}

void kept_set_make(kiln_sandbox *sandbox, const struct make *make) {
    sandbox->kept.make = *make;
    sandbox->kept.make.shape.devices = NULL; /* it was the caller's text */
    sandbox->backend_name = make->backend->name;
    sandbox->link.is_plain = make->backend->is_dialled_plainly;
    sandbox->default_processes = make->shape.memory_bytes / MIB;
    sandbox->default_get_bytes = GET_LIMIT_IN_DISKS * make->shape.disk_bytes;
}

/* Readies the sandbox for its next VM. */
static int expect_vm(kiln_sandbox *sandbox, struct error *err) {
    const struct paths *paths = &sandbox->broker->paths;
    struct link *link = &sandbox->link;
    char socket[PATH_MAX];
    if (text_format(socket, sizeof socket, "%s/%s/" LINK_SOCKET, paths->sandboxes, sandbox->id) < 0)
        return error_errno(err, "%s", paths->home);
    if (!link->socket_path && !(link->socket_path = strdup(socket))) return error_no_memory(err);
    sandbox->kept.vm = (struct vm){.on_report = on_report, .on_room = on_room, .on_gone = on_vm_gone};
    sandbox->kept.last_keeper = 0;
    sandbox->kept.cpu_ms = 0;
    return 0;
}

int kept_adopt(kiln_sandbox *sandbox, int fd, struct error *err) {
    AUTO_CLOSE int owned = fd;
    sandbox->kept.takes_keepers_lifetime = !sandbox->options.lifetime_ms;
    sandbox->kept.was_adopted = sandbox->link.was_up = true;
    return expect_vm(sandbox, err) < 0
               ? -1
               : vm_adopt(&sandbox->kept.vm, sandbox->broker->loop, take_fd(&owned), err);
}

/* A VM that is sure to boot, and to become no template, needs no hot-plug for them. */
static bool has_volume_devices(const struct blueprint *blueprint) {
    bool restores = blueprint->snapshot[0] && !(blueprint->flags & KILN_SANDBOX_COLD);
    return restores ? blueprint->is_mounted : !blueprint->uses_template;
}

static int write_command_line(struct arguments *args, const struct blueprint *blueprint, bool boots,
                              struct error *err) {
    const struct backend *backend = blueprint->make.backend;
    struct shape shape = blueprint->make.shape;
    if (!boots) shape.start = START_FROM_STATE;
    if (boots && backend == &qemu_tcg_backend) shape.tsc_khz = tsc_khz();
    shape.mounts = &blueprint->mounts;
    shape.has_volume_devices = has_volume_devices(blueprint);
    ARGUMENTS_ADD(args, blueprint->vmm);
    if (backend->add_arguments) backend->add_arguments(backend, &shape, args);
    return arguments_check(args, err);
}

static struct plan plan_of(const kiln_sandbox *sandbox, const struct blueprint *blueprint) {
    const struct paths *paths = &sandbox->broker->paths;
    const struct boot_files *files = &blueprint->files;
    const struct make *make = &blueprint->make;
    const struct kept *kept = &sandbox->kept;
    bool resumes = blueprint->flags & KILN_SANDBOX_RESUME;
    return (struct plan){
        .sandboxes = paths->sandboxes,
        .id = sandbox->id,
        .sweep = !sandbox->broker->has_swept || resumes, /* a stray may have its id */
        .driver = make->backend->driver,
        .init = blueprint->init,
        .device = blueprint->device,
        .kernel = files->kernel.vmlinux,
        .modules = files->kernel.modules,
        .initrd = files->initrd,
        .image = blueprint->image.root,
        .converter = files->converter,
        .cgroup = paths->cgroup,
        .bridge = sandbox->options.bridge,
        .uses_kvm = make->backend->uses_kvm,
        .is_background = kept->is_background,
        .cpus = make->shape.cpus,
        .memory_bytes = make->shape.memory_bytes,
        .disk_bytes = make->shape.disk_bytes,
        .disk_bytes_per_s = make->shape.disk_bytes_per_s,
        .disk_ops_per_s = make->shape.disk_ops_per_s,
        .max_host_bytes = make->backend->memory_copies * make->shape.memory_bytes + VMM_MEMORY_BYTES,
        .max_host_tasks =
            make->shape.cpus + VMM_THREADS + (make->backend->has_tasks_for_guests ? HOSTED_TASKS : 0),
        .devices = make->shape.devices,
        .memories = paths->memories,
        .unpacked = blueprint->unpacked,
        .lifetime_ms = kept->life_since_ms && !sandbox->options.on_lifetime ? life_left_ms(sandbox) : 0,
        .patience_ms = sandbox->options.silence_ms,
        .snapshots = paths->snapshots,
        .templates = paths->templates,
        .template = paths->template_quota_bytes && blueprint->uses_template ? make->template : NULL,
        .fingerprint = make->fingerprint,
        .template_quota_bytes = paths->template_quota_bytes,
        .maker_patience_ms =
            sandbox->options.silence_ms *
            (MAKING_IN_SILENCES + (bring_up_is_needed(&blueprint->image) ? BRING_UP_IN_SILENCES : 0)),
        .distrusts_template = kept->distrusts_template,
        .snapshot = blueprint->snapshot,
        .is_cold = blueprint->flags & KILN_SANDBOX_COLD,
        .consumes_snapshot = resumes,
        .volumes = paths->volumes,
        .has_volume_devices = has_volume_devices(blueprint),
    };
}

int kept_launch(kiln_sandbox *sandbox, struct blueprint *blueprint, struct error *err) {
    kiln_broker *broker = sandbox->broker;
    struct kept *kept = &sandbox->kept;
    struct arguments booting = {0}, restoring = {0};
    if (write_command_line(&booting, blueprint, true, err) < 0 ||
        write_command_line(&restoring, blueprint, false, err) < 0 || expect_vm(sandbox, err) < 0)
        return -1;

    AUTO_FREE char *mounts = blueprint->mounts.count ? mount_table_format(&blueprint->mounts) : NULL;
    if (blueprint->mounts.count && !mounts) return error_no_memory(err);
    if (mounting_set(sandbox, &blueprint->mounts, blueprint->is_mounted, err) < 0) return -1;

    struct plan plan = plan_of(sandbox, blueprint);
    plan.mounts = mounts;
    plan.kernel_line = backend_kernel_line(blueprint->make.backend, &blueprint->make.shape, &restoring);
    plan.vmm = booting.argv;
    plan.restoring_vmm = restoring.argv;
    if (vm_start(&kept->vm, broker->loop, blueprint->keeper, &plan, err) < 0) return -1;

    broker->has_swept = true;
    kept->told_keeper = false;
    kept->is_overdue &= kept->owes_on_lifetime; /* a pause has answered it */
    kept_set_make(sandbox, &blueprint->make);
    image_close(&sandbox->image);
    sandbox->image = blueprint->image;
    blueprint->image = (struct image){0};
    return 0;
}

int kept_launch_from(kiln_sandbox *sandbox, const char *shelf, const char *name, uint64_t flags,
                     struct error *err) {
    const struct kiln_sandbox_options *own = &sandbox->options;
    const struct backend *saver = flags & KILN_SANDBOX_COLD ? NULL : sandbox->kept.make.backend;
    const struct kiln_sandbox_options options = {.backend = saver ? saver->name : own->backend,
                                                 .kernel = own->kernel,
                                                 .initrd = own->initrd,
                                                 .kernel_args = own->kernel_args,
                                                 .snapshot = name,
                                                 .flags = flags};
    AUTO(blueprint_close) struct blueprint blueprint;
    if (blueprint_make(&blueprint, &sandbox->broker->paths, &options, shelf, err) < 0) return -1;
    return kept_launch(sandbox, &blueprint, err);
}
