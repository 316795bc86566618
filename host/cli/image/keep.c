/* `kiln image ls`, `rm`, `prune` and `export`: looking after the images that are there. */
#include "host/cli/image/commands.h"
#include "host/cli/image/task.h"
#include "host/cli/remote/show.h"
#include "host/cli/say.h"
#include "host/disk/members.h"
#include "protocol/base/cleanup.h"
#include <string.h>
#include <time.h>

#define SHOWN_COMMAND_BYTES 60

static void add_row(json_t *table, const json_t *image) {
    const json_t *start = json_object_get(image, "start");
    uint64_t age_s = (uint64_t)MAX(time(NULL) - (time_t)count_at(image, "created_s"), 1);
    char command[SHOWN_COMMAND_BYTES] = "";
    for (size_t i = 0; i < json_array_size(start); i++)
        snprintf(command + strlen(command), sizeof command - strlen(command), "%s%s", i ? " " : "",
                 json_string_value(json_array_get(start, i)));
    if (json_object_get(image, "error"))
        TABLE_ADD(table, text_at(image, "name"), "-", "-", text_at(image, "error"));
    else
        TABLE_ADD(table, text_at(image, "name"), phrase_of_bytes(count_at(image, "size_bytes")).text,
                  phrase_of_ms(age_s * 1000).text, command[0] ? command : "-");
}

static int run_ls(struct settings *settings, char **operands) {
    (void)operands;
    json_auto_t *result = NULL, *table = json_array();
    int status = task_perform(settings, json_pack("{ss}", "action", "list"), &result);
    const json_t *images = json_object_get(result, "images");
    if (status) return status;
    TABLE_ADD(table, "NAME", "SIZE", "AGE", "START");
    for (size_t i = 0; i < json_array_size(images); i++) add_row(table, json_array_get(images, i));
    if (settings->json)
        show_json(images);
    else
        show_table(table);
    return 0;
}

const struct command command_image_ls = {
    .path = "kiln image ls",
    .summary = "List the images",
    .synonyms = SYNONYMS("list"),
    .options = OPTIONS(&settings_help, &settings_json),
    .run = run_ls,
};

static int run_rm(struct settings *settings, char **names) {
    int status = 0;
    for (; *names; names++)
        status =
            task_perform(settings, json_pack("{ss ss}", "action", "remove", "name", *names), NULL) ?: status;
    return status;
}

const struct command command_image_rm = {
    .path = "kiln image rm",
    .operands = "NAME...",
    .summary = "Remove images",
    .details = "Sandboxes, snapshots and images that were made from them are not affected.\n",
    .synonyms = SYNONYMS("remove", "delete"),
    .least_operands = 1,
    .most_operands = ANY_OPERANDS,
    .run = run_rm,
};

static int run_prune(struct settings *settings, char **operands) {
    (void)operands;
    json_auto_t *result = NULL;
    json_t *task =
        json_pack("{ss sI}", "action", "prune", "unused_ms", (json_int_t)settings->image.unused_ms);
    int status = task_perform(settings, task, &result);
    if (status == 0 && !settings->quiet)
        say("freed %s", phrase_of_bytes(count_at(result, "freed_bytes")).text);
    return status;
}

const struct command command_image_prune = {
    .path = "kiln image prune",
    .summary = "Empty the layer cache, and remove what interrupted builds have left",
    .details = "No image needs the cache. The next builds run their steps again.\n",
    .options =
        OPTIONS(GROUP("Choosing", {"unused-for", "TIME", "only layers that no build has used for this long",
                                   NUMBER(image.unused_ms, quantity_ms, 0)}),
                &settings_help, &settings_quiet),
    .run = run_prune,
};

static int run_export(struct settings *settings, char **operands) {
    return task_perform(settings,
                        json_pack("{ss ss ss}", "action", "export", "name", operands[0], "path", operands[1]),
                        NULL);
}

const struct command command_image_export = {
    .path = "kiln image export",
    .operands = "NAME FILE",
    .summary = "Write an image to one file, which `kiln image import` reads",
    .synonyms = SYNONYMS("save"),
    .least_operands = 2,
    .most_operands = 2,
    .run = run_export,
};
