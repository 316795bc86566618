#include "host/build/build.h"

#include "host/build/tell.h"
#include "host/disk/snapshot.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#define TIDY_UP_S 5 /* after which the next task removes what is left */

static volatile sig_atomic_t is_called_off;
static uv_async_t waker;

int error_from_kiln(struct error *err, const kiln_error *cause) {
    error_format(err, cause->code, "%s", cause->message);
    return error_remedy(err, "%s", cause->remedy);
}

/* ---- Being called off ---- */

static void on_signal(int signal) {
    if (signal == SIGPIPE || is_called_off) return;
    is_called_off = true;
    alarm(TIDY_UP_S);
    uv_async_send(&waker); /* NOLINT(bugprone-signal-handler,cert-sig30-c): libuv allows it */
}

static void watch_caller(struct build *build) {
    static const int signals[] = {SIGHUP, SIGINT, SIGTERM, SIGPIPE};
    uv_async_init(&build->loop, &waker, NULL);
    uv_unref((uv_handle_t *)&waker);
    for (size_t i = 0; i < COUNT_OF(signals); i++)
        sigaction(signals[i], &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if ((uint64_t)getppid() != count_at(build->task, "parent")) raise(SIGTERM);
}

int build_carry_on(struct error *err) {
    return is_called_off ? error_set(err, ECANCELED, "the build was interrupted") : 0;
}

int build_await(struct build *build, const bool *is_done, struct error *err) {
    while (!*is_done && !is_called_off) uv_run(&build->loop, UV_RUN_ONCE);
    return build_carry_on(err);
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
                                                   text_at(network, "resolver"),
                                                   text_at(network, "proxy"),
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
    struct kiln_broker_options where = {sizeof where, text_at(task, "home"), text_at(task, "images"),
                                        .helpers = text_at(task, "helpers")};
    kiln_error cause;
    *build = (struct build){task, .work = NO_FOLDER, .cache_fd = -1};
    if ((errno = -uv_loop_init(&build->loop))) return error_errno(err, "make an event loop");
    watch_caller(build);
    allow_many_descriptors();
    if (kiln_broker_open(&build->loop, &where, &build->broker, &cause) < 0)
        return error_from_kiln(err, &cause);
    build->shelf = OR_DEFAULT(text_at(task, "shelf"), kiln_broker_images(build->broker));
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
