#include "host/build/build.h"

#include "host/build/tell.h"
#include "host/disk/snapshot.h"
#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <sys/resource.h>

int error_from_kiln(struct error *err, const kiln_error *cause) {
    error_format(err, cause->code, "%s", cause->message);
    return error_remedy(err, "%s", cause->remedy);
}

/* ---- Opening and closing ---- */

static void on_connection(kiln_sandbox *sandbox, const struct kiln_connection *connection, void *data) {
    (void)sandbox, (void)data;
    tell_connection(connection);
}

static struct kiln_rules rules_in(const json_t *object) {
    return (struct kiln_rules){texts_of(json_object_get(object, "allow")),
                               texts_of(json_object_get(object, "deny"))};
}

static int read_network(struct build *build, struct error *err) {
    const json_t *network = json_object_get(build->task, "network"),
                 *ceiling = json_object_get(network, "ceiling");
    build->ceiling = rules_in(ceiling);
    build->network = (struct kiln_network_options){sizeof build->network,
                                                   rules_in(network),
                                                   ceiling ? &build->ceiling : NULL,
                                                   count_at(network, "own_port"),
                                                   text_or_null(network, "resolver"),
                                                   text_or_null(network, "proxy"),
                                                   count_at(network, "max_connections"),
                                                   count_at(network, "max_bytes"),
                                                   .on_connection = on_connection};
    kiln_error cause;
    if (!build->ceiling.deny || !build->network.rules.deny) return error_no_memory(err);
    return kiln_network_check(&build->network, &cause) < 0 ? error_from_kiln(err, &cause) : 0;
}

/* Each layer of each stage is held open. */
static void allow_many_descriptors(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

int build_open(struct build *build, json_t *task, struct error *err) {
    struct kiln_broker_options where = {sizeof where, text_or_null(task, "home"),
                                        text_or_null(task, "images"),
                                        .helpers = text_or_null(task, "helpers")};
    kiln_error cause;
    *build = (struct build){task, .work = NO_FOLDER, .cache_fd = -1};
    if ((errno = -uv_loop_init(&build->loop))) return error_errno(err, "make an event loop");
    calling_off_watch(&build->loop, (pid_t)count_at(task, "parent"));
    allow_many_descriptors();
    if (kiln_broker_open(&build->loop, &where, &build->broker, &cause) < 0)
        return error_from_kiln(err, &cause);
    build->shelf = OR_DEFAULT(text_or_null(task, "shelf"), kiln_broker_images(build->broker));
    return read_network(build, err);
}

static void free_rules(struct kiln_rules *rules) {
    free((void *)rules->allow);
    free((void *)rules->deny);
}

void build_close(struct build *build) {
    if (build->broker) {
        kiln_broker_close(build->broker);
        uv_run(&build->loop, UV_RUN_DEFAULT);
    }
    folder_remove(&build->work);
    close_fd(&build->cache_fd);
    free(build->bench);
    free_rules(&build->network.rules);
    free_rules(&build->ceiling);
    json_decref(build->task);
}

/* ---- Its files ---- */

int build_make_work_folder(struct build *build, struct error *err) {
    char by_descriptor[32];
    if (build->work.fd >= 0) return 0;
    snapshot_sweep(build->shelf);
    if (snapshot_begin(&build->work, build->shelf, err) < 0)
        return error_remedy(err, "set KILN_IMAGES to a folder that you can write to");
    snprintf(by_descriptor, sizeof by_descriptor, "/proc/self/fd/%d", build->work.fd);
    return realpath(by_descriptor, build->work_path) ? 0 : error_errno(err, "find the build's folder");
}

int build_make_scratch(struct build *build, struct error *err) {
    if (build_make_work_folder(build, err) < 0) return -1;
    int fd = openat(build->work.fd, "scratch", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0) return error_errno(err, "make a file in %s", build->shelf);
    unlinkat(build->work.fd, "scratch", 0);
    return fd;
}
