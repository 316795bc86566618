/* `kiln image`: manages the images that sandboxes start from. */
#include "host/cli/image/commands.h"
#include "host/cli/library.h"
#include "host/cli/say.h"
#include "protocol/base/cleanup.h"

static int prepare_image(struct settings *settings, char **operands) {
    (void)settings;
    struct error err;
    AUTO(library_close) kiln_broker *broker = NULL;
    if (library_open(&broker, &err) < 0) return say_failure(&err);
    kiln_error cause;
    if (kiln_image_prepare(broker, operands[0], STDERR_FILENO, &cause) == 0) return 0;
    library_error(&err, &cause);
    return say_failure(&err);
}

static const struct command command_image_prepare = {
    .path = "kiln image prepare",
    .operands = "[NAME]",
    .summary = "Build an image and the guest kernel, unless they are there",
    .details = "NAME defaults to base. `kiln run` does the same when it has to; this lets you\n"
               "choose the moment. Images are kept in KILN_IMAGES.\n",
    .most_operands = 1,
    .run = prepare_image,
};

static int bake_image(struct settings *settings, char **operands) {
    struct error err;
    AUTO(library_close) kiln_broker *broker = NULL;
    if (library_open(&broker, &err) < 0) return say_failure(&err);
    struct kiln_bake_options options = {sizeof options, operands[0], settings->output, settings->secret_file,
                                        settings->service ? KILN_BAKE_SERVICE : 0};
    kiln_error cause;
    if (kiln_image_bake(broker, &options, STDERR_FILENO, &cause) == 0) return 0;
    library_error(&err, &cause);
    return say_failure(&err);
}

static const struct command command_image_bake = {
    .path = "kiln image bake",
    .operands = "SOURCE",
    .summary = "Put kiln's supervisor into an image of your own",
    .details = "SOURCE is a root folder, a tarball of one, or a raw disk image. Boot the result\n"
               "with `kiln run --rootfs`, or start it yourself and use `kiln run --attach`.\n",
    .options = (const struct option_group *const[]){&settings_bake, &settings_help, NULL},
    .least_operands = 1,
    .most_operands = 1,
    .run = bake_image,
};

const struct command command_image = {
    .path = "kiln image",
    .summary = "Manage the images that microVMs start from",
    .subcommands =
        (const struct command *const[]){&command_image_build, &command_image_import, &command_image_commit,
                                        &command_image_ls, &command_image_rm, &command_image_prune,
                                        &command_image_export, &command_image_prepare, &command_image_bake,
                                        NULL},
};
