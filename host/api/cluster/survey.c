#include "host/api/cluster/survey.h"

#include "host/api/cluster/holdings.h"
#include "host/disk/snapshot.h"
#include "host/disk/volume.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <sys/stat.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define VOLUMES_FOLDER "volumes"
#define SWEEP_MS (10 * 60 * 1000)

struct path {
    char text[PATH_MAX];
};

static struct path volumes_of(const struct survey *survey) {
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/" VOLUMES_FOLDER, kiln_broker_home(survey->service->broker));
    return path;
}

static int64_t changed_ms(const struct stat *status) {
    return status->st_mtim.tv_sec * 1000 + status->st_mtim.tv_nsec / 1000000;
}

/* ---- On the thread ---- */

/* Leaves out, and removes, those that were last used before `oldest_ms`. */
static json_t *list_folders(const char *shelf, int64_t oldest_ms) {
    json_t *names = json_object();
    AUTO_CLOSEDIR DIR *folders = opendir(shelf);
    struct stat status;
    for (struct dirent *entry; folders && (entry = readdir(folders));) {
        if (entry->d_name[0] == '.' || fstatat(dirfd(folders), entry->d_name, &status, 0) < 0 ||
            !S_ISDIR(status.st_mode))
            continue;
        if (changed_ms(&status) < oldest_ms)
            snapshot_remove(shelf, entry->d_name, &(struct error){0});
        else
            json_object_set(names, entry->d_name, json_true());
    }
    return names;
}

static json_t *list_volumes(const char *shelf) {
    json_auto_t *folders = list_folders(shelf, INT64_MIN);
    json_t *things = json_object(), *unused;
    const char *folder;
    json_object_foreach(folders, folder, unused) {
        const char *owner = strchr(folder, '@');
        char name[MAX_NAME_BYTES + 1];
        struct volume volume;
        struct error err;
        if (!owner++ || !volume_name_of(folder, owner, name) ||
            volume_locate(&volume, shelf, name, owner, &err) < 0 || volume_load(&volume, &err) < 0)
            continue;
        json_object_set(things, thing_of(VOLUME, owner, name).key, json_true());
        json_object_set(things, thing_of(VOLUME_ID, "", volume.id).key, json_true());
        json_object_set(things, thing_of(HOME, owner, "").key, json_true());
    }
    return things;
}

static void work(uv_work_t *request) {
    struct survey *survey = CONTAINER_OF(request, struct survey, work);
    const struct service *service = survey->service;
    snapshot_sweep(survey->shelf);
    survey->found = json_pack(
        "[ooo]", list_volumes(volumes_of(survey).text),
        list_folders(kiln_broker_images(service->broker), INT64_MIN),
        list_folders(survey->shelf, survey->began_ms - (int64_t)service->terms->builds.retention_ms));
}

/* ---- On the loop ---- */

void survey_free(struct survey *survey) {
    json_decref(TAKE(survey->things));
    json_decref(TAKE(survey->images));
    json_decref(TAKE(survey->copies));
}

static void on_worked(uv_work_t *request, int status) {
    (void)status;
    struct survey *survey = CONTAINER_OF(request, struct survey, work);
    json_auto_t *found = TAKE(survey->found);
    survey->is_busy = false;
    if (found) {
        survey_free(survey);
        json_unpack(found, "[OOO]", &survey->things, &survey->images, &survey->copies);
    }
    survey->on_done(survey->data);
    service_release(survey->service);
}

bool survey_settle(struct survey *survey) {
    if (survey->is_busy) return false;
    const struct path volumes = volumes_of(survey);
    const char *const folders[] = {volumes.text, kiln_broker_images(survey->service->broker), survey->shelf};
    int64_t now_ms = time_now_ms();
    uint64_t stamp = 0;
    bool is_sure = llabs(now_ms - survey->began_ms) < SWEEP_MS;
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        struct stat status = {0};
        stat(folders[i], &status);
        stamp = XXH3_64bits_withSeed(&status.st_mtim, sizeof status.st_mtim, stamp);
        is_sure &= !is_within_tick(status.st_mtim, survey->began_ms);
    }
    if (is_sure && stamp == survey->stamp) return true;
    survey->stamp = stamp;
    survey->began_ms = now_ms;
    survey->is_busy = true;
    service_hold(survey->service);
    uv_queue_work(survey->service->loop, &survey->work, work, on_worked);
    return false;
}
