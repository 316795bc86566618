#include "host/service/builds/yard.h"

#include "host/service/builds/build.h"
#include "host/service/builds/catalogue.h"
#include "host/service/builds/janitor.h"
#include "host/service/builds/upload.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <string.h>

#define LONGEST_MEMBER_BYTES 256 /* that is added to one of its folders */

void member_set_number(json_t *object, const char *name, int64_t number) {
    json_object_set_new(object, name, json_integer(number));
}

static int name_folder(char path[static PATH_MAX], const char *home, const char *name, struct error *err) {
    return text_format(path, PATH_MAX - LONGEST_MEMBER_BYTES, "%s/built/%s", home, name) < 0
               ? error_errno(err, "%s", home)
               : 0;
}

int yard_open(struct service *service, struct error *err) {
    const char *home = kiln_broker_home(service->broker);
    struct yard *yard = service->yard = malloc(sizeof *yard);
    if (!yard) return error_no_memory(err);
    *yard = (struct yard){service, .templates = json_object(), .spawned = json_object()};
    list_init(&yard->builds);
    list_init(&yard->incoming);
    yard->usher = alarm_open(service->loop, builds_take_turns, yard);
    if (!yard->templates || !yard->spawned || !yard->usher) return error_no_memory(err);
    if (name_folder(yard->images, home, "images", err) < 0 ||
        name_folder(yard->logs, home, "logs", err) < 0 ||
        name_folder(yard->uploads, home, "uploads", err) < 0 ||
        name_folder(yard->drafts, home, "drafts", err) < 0 ||
        random_text(yard->signing_key, sizeof yard->signing_key, err) < 0)
        return -1;
    return catalogue_load(yard, err) < 0 ? -1 : janitor_open(yard, err);
}

void yard_close(struct yard *yard) {
    if (!yard) return;
    alarm_close(&yard->usher);
    builds_cancel(yard, NULL, &BUILD_CUT_SHORT);
    uploads_cancel(yard);
    janitor_close(yard->janitor);
    catalogue_store_counts(yard);
}

void yard_free(struct yard *yard) {
    if (!yard) return;
    janitor_free(yard->janitor);
    json_decref(yard->templates);
    json_decref(yard->spawned);
    free(yard);
}

int yard_check_open(const struct yard *yard, struct error *err) {
    const struct service *service = yard->service;
    if (service->is_closing) return ERROR_RESULT(*err = STOPPING_ERROR);
    if (service->terms->builds.max_running)
        return service_check_load(service, err) < 0 ? -1 : admission_check_disk(&service->admission, err);
    error_format(err, EPERM, "this server builds no templates (--max-builds)");
    return error_remedy(err, "save a prepared sandbox as a snapshot, and use its name as the template");
}

json_t *yard_new_task(const struct yard *yard, const char *action) {
    return json_pack("{ss ss}", "action", action, "shelf", yard->images);
}

static void hide(char *text, const char *folder) {
    size_t len = strlen(folder);
    for (char *at = text; len > 1 && (at = strstr(at, folder)); at += *at != 0)
        if (at[len] == '/' && (at == text || strchr(" \"'(", at[-1])))
            memmove(at, at + len + 1, strlen(at + len));
}

void yard_hide_folders(const struct yard *yard, char *text) {
    hide(text, kiln_broker_images(yard->service->broker));
    hide(text, kiln_broker_home(yard->service->broker));
}
