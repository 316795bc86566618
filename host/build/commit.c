/* Makes an image of a snapshot's disk. A guest reads that, since the host never does. */
#include "host/build/chamber.h"
#include "host/build/makers.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"

int make_from_snapshot(struct stage *stage, struct error *err) {
    struct build *build = stage->build;
    const char *snapshot = text_at(build->task, "snapshot");
    char shelf[PATH_MAX];
    AUTO(chamber_close) struct chamber chamber;
    struct kiln_sandbox_options options = {.snapshot = snapshot,
                                           .flags = KILN_SANDBOX_COLD | KILN_SANDBOX_IDLE};
    if (chamber_open_as(&chamber, build, options, err) < 0) return -1;
    if (text_format(shelf, sizeof shelf, "%s/snapshots", kiln_broker_home(build->broker)) < 0)
        return error_errno(err, "%s", kiln_broker_home(build->broker));
    if (stage_from_folder(stage, shelf, snapshot, err) < 0) return -1;

    AUTO_CLOSE int fd = build_make_scratch(build, err);
    struct digest layer;
    if (fd < 0 || layer_pack(fd, &(struct layer_order){.source = {pour_changes, &chamber}}, err) < 0 ||
        digest_of_file(fd, &layer, err) < 0)
        return -1;
    return stage_from_files(stage, stage->settings, take_fd(&fd), &layer, err);
}
