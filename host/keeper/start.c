#include "host/keeper/start.h"

#include "host/disk/memories.h"
#include "host/disk/templates.h"
#include "host/keeper/priority.h"
#include "host/keeper/storage.h"
#include "host/keeper/vigil.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"

#define MAKER_POLL_MS 10

static int read_part(const struct snapshot *snapshot, enum part part, int to, struct error *err) {
    return snapshot_read_part(snapshot, part, to, vigil_carry_on, err);
}

static int pass_session_on(const struct snapshot *snapshot, struct error *err) {
    AUTO_CLOSE int fd = storage_scratch(err);
    if (fd < 0 || read_part(snapshot, PART_SESSION, fd, err) < 0) return -1;
    AUTO(buffer_free) struct buffer piece = {0};
    ssize_t got = lseek(fd, 0, SEEK_SET);
    while (got >= 0 && (got = buffer_read(&piece, fd, SESSION_PIECE_BYTES)) > 0) {
        tell_broker(&(struct control){CONTROL_SESSION, .session = {buffer_bytes(&piece)}});
        buffer_consume(&piece, piece.len);
    }
    return got < 0 ? error_errno(err, "read its session") : 0;
}

/* Patch levels do not matter. */
static int check_vmm(const struct machine *machine, const char *theirs, struct error *err) {
    const char *ours = machine->version;
    int series_len = (int)(OR_DEFAULT(strrchr(ours, '.'), ours) - ours);
    char latest[sizeof machine->version + 8];
    snprintf(latest, sizeof latest, "%.*s.999", series_len, ours);
    bool is_strict = machine->driver->loads_only_own_series;
    if (is_strict ? strncmp(ours, theirs, (size_t)series_len + 1) == 0 : strverscmp(latest, theirs) >= 0)
        return 0;
    return error_set(err, ENOTSUP, "it needs %.40s%s, and this is %s", theirs, is_strict ? "" : " or later",
                     ours);
}

static int share_memory(struct machine *machine, const struct snapshot *snapshot, struct error *err) {
    const struct plan *plan = machine->plan;
    if (text_format(machine->memory, PATH_MAX, "%s/%s/memory", plan->sandboxes, plan->id) < 0)
        return error_errno(err, "%s", plan->sandboxes);
    return memories_take(plan->memories, snapshot, machine->memory, vigil_carry_on, err);
}

/* Starts the VMM first, and fills its files while it gets ready: it reads nothing of them before the guest
 * runs. `is_disk_sound` is for the remedy. */
static int restore(struct machine *machine, const struct snapshot *snapshot, bool *is_disk_sound,
                   struct error *err) {
    const struct driver *driver = machine->driver;
    *is_disk_sound = snapshot_digest_image(machine->image_fd) == snapshot->manifest.image_digest;
    if (!*is_disk_sound)
        return error_set(err, EBADMSG, "its " SNAPSHOT_IMAGE " is not the one that it was made with");
    if ((driver->maps_memory_privately && share_memory(machine, snapshot, err) < 0) ||
        driver->start(machine, false, err) < 0)
        return -1;
    *is_disk_sound = read_part(snapshot, PART_DISK, machine->disk_fd, err) == 0;
    AUTO_CLOSE int devices = *is_disk_sound ? storage_scratch(err) : -1;
    if (devices < 0 ||
        (!driver->maps_memory_privately && read_part(snapshot, PART_MEMORY, machine->ram_fd, err) < 0) ||
        read_part(snapshot, PART_DEVICES, devices, err) < 0 || pass_session_on(snapshot, err) < 0 ||
        driver->open(machine, err) < 0 || check_vmm(machine, snapshot->manifest.vmm, err) < 0)
        return -1;
    /* The jail has the image by now, and found it by its name. */
    if (!machine_has_its_image(machine)) return error_set(err, ESTALE, "its image was replaced meanwhile");
    if (driver->load(machine, devices, err) == 0) return driver->go_on(machine, err);
    if (vigil.ending != GOING_ON && vigil.ending != ENDING_FAULT) return -1;
    error_format_context(err, "%s cannot load what %.40s saved", machine->version, snapshot->manifest.vmm);
    err->code = ENOTSUP;
    err->remedy[0] = '\0';
    return -1;
}

/* A sandbox that is no VM makes no use of the disk. */
static int boot(struct machine *machine, struct error *err) {
    if (machine->plan->kernel[0] && storage_format(machine->disk_fd, err) < 0) return -1;
    return machine->driver->start(machine, true, err);
}

static int name_remedy(bool is_disk_sound, struct error *err) {
    if (err->code == ENOSPC || err->code == EDQUOT) return error_remedy(err, "make room in KILN_HOME");
    if (err->remedy[0] || err->code == ECANCELED) return -1;
    return error_remedy(err, "%s",
                        is_disk_sound ? "mend that, or " COLD_REMEDY : "bring it back from a backup");
}

static int start_from_snapshot(struct machine *machine, struct error *err) {
    const struct plan *plan = machine->plan;
    AUTO(snapshot_close) struct snapshot snapshot;
    if (snapshot_open(&snapshot, plan->snapshot, !plan->is_cold, err) < 0)
        return name_remedy(snapshot.parts[PART_DISK] >= 0, err);
    if (plan->is_cold)
        return read_part(&snapshot, PART_DISK, machine->disk_fd, err) < 0
                   ? name_remedy(false, err)
                   : machine->driver->start(machine, true, err);
    bool is_disk_sound;
    return restore(machine, &snapshot, &is_disk_sound, err) < 0 ? name_remedy(is_disk_sound, err) : 0;
}

static bool open_template(struct snapshot *template, const struct plan *plan) {
    char folder[PATH_MAX];
    struct error ignored;
    snapshot_close(template);
    return !plan->distrusts_template &&
           text_format(folder, sizeof folder, "%s/%s", plan->templates, plan->template) == 0 &&
           snapshot_open(template, folder, true, &ignored) == 0 &&
           template->manifest.fingerprint == plan->fingerprint;
}

/* Of the VMs that find no template, one boots to make it, and the others wait for that. If it fails, or seems
 * stuck, they all just boot. Returns 1 if there is a template. */
static int await_template(struct snapshot *template, const struct plan *plan, int *claim_fd,
                          struct error *err) {
    uint64_t since_ms = monotonic_ms(), until_ms = since_ms + plan->maker_patience_ms;
    for (bool has_waited = false; !open_template(template, plan); has_waited = true) {
        AUTO_CLOSE int claim = templates_claim(plan->templates, plan->template);
        if (claim >= 0) {
            if (open_template(template, plan)) return 1; /* it was finished just now */
            if (!has_waited) *claim_fd = take_fd(&claim);
            return 0;
        }
        if (errno != EAGAIN || plan->distrusts_template || monotonic_ms() >= until_ms) return 0;
        /* Ever less often, so that on a slow machine those who wait leave the CPU to the maker. */
        uint64_t now_ms = monotonic_ms();
        if (vigil_poll(-1, 0, now_ms + MAX(MAKER_POLL_MS, (now_ms - since_ms) / 100), err) < 0) return -1;
    }
    return 1;
}

int start_vm(struct machine *machine, struct running *how, int *claim_fd, struct error *err) {
    const struct plan *plan = machine->plan;
    if (plan->snapshot[0])
        return start_from_snapshot(machine, err) < 0 ? error_wrap(err, "restore %s", basename(plan->snapshot))
                                                     : 0;

    AUTO(snapshot_close) struct snapshot template = NO_SNAPSHOT;
    int has_template = plan->template[0] ? await_template(&template, plan, claim_fd, err) : 0;
    if (has_template < 0) return -1;
    *how = (struct running){.is_from_template = has_template, .makes_template = *claim_fd >= 0};
    /* A maker is waited for, perhaps by someone who is not in the background. */
    if (plan->is_background && !how->makes_template) priority_lower(plan);
    if (!has_template) return boot(machine, err);
    if (restore(machine, &template, &(bool){0}, err) < 0) return -1;
    templates_count_use(plan->templates, plan->template);
    return 0;
}
