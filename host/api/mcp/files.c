#include "host/api/mcp/files.h"

#include "host/store/values.h"

bool file_start(struct chore *chore, kiln_file_call *operation, struct kiln_file_options options) {
    const char *path = chore_text(chore, "path");
    kiln_error cause;
    options.size = sizeof options;
    options.path = path && path[0] ? path : "~";
    options.timeout_ms = chore_timeout_ms(chore);
    options.data = chore;
    if (operation(chore->sandbox, &options, &chore->job, &cause) == 0) return true;
    answer_fail_with(&chore->answer, cause.message, cause.remedy);
    chore_finish(chore);
    return false;
}

void file_stop(struct chore *chore) {
    chore->has_enough = true;
    kiln_job_cancel(chore->job);
}

static const char *remedy_for(const kiln_error *error) {
    switch (error->code) {
    case ENOENT: return "list_files shows what is there. The sandbox cannot see the user's computer";
    case EISDIR: return "name a file; list_files shows those in a folder";
    case ENOTDIR: return "a part of the path is a file, where a folder is needed";
    case EACCES:
    case EROFS: return "use a path in the home folder or in /tmp";
    case ENOSPC: return "remove files that are no longer needed";
    default: return error->remedy;
    }
}

bool file_conclude(struct chore *chore, const struct kiln_result *result, const char *action,
                   uint64_t bytes) {
    static const kiln_error unknown = {EIO, "the file could not be used", "try it with run_command"};
    bool has_worked = result->exit_code == 0 || (chore->has_enough && result->reason == KILN_CANCELLED);
    const kiln_error *error = OR_DEFAULT(result->error, &unknown);
    chore->job = NULL;
    if (action)
        chore->venue->log_file(chore, OR_DEFAULT(chore->path, chore_text(chore, "path")),
                               json_pack("{ss so so*}", "action", action, "bytes", value_of_count(bytes),
                                         "error", has_worked ? NULL : value_of_text(error->message)));
    if (!has_worked && !chore->venue->explains(chore, result))
        answer_fail_with(&chore->answer, error->message, remedy_for(error));
    return has_worked;
}
