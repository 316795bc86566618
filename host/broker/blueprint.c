#include "host/broker/blueprint.h"

#include "host/broker/boundary.h"
#include "host/broker/cells/languages.h"
#include "host/broker/snapshots.h"
#include "host/broker/volumes/choice.h"
#include "host/keeper/control.h"
#include "host/vmm/vfio.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <inttypes.h>
#include <net/if.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define DEFAULT_MEMORY_BYTES (512 * MIB)
#define DEFAULT_DISK_BYTES (4 * GIB)

#define HUGE_PAGE_BYTES (2 * MIB)
#define MAX_CPUS 64
#define MIN_MEMORY_MIB 128
#define MIN_DISK_MIB 16
#define MAX_DISK_MIB (1024 * 1024ULL)
#define MIN_DISK_BYTES_PER_S (64 * KIB) /* below these a guest cannot mount its disk in time */
#define MIN_DISK_OPS_PER_S 10
#define MAX_KERNEL_ARGS_BYTES 1500 /* with kiln's own, within the 2,048 that Linux takes */

/* ---- The size ---- */

static struct shape choose_shape(const struct kiln_sandbox_options *options, const struct image *image,
                                 const struct boot_files *files) {
    return (struct shape){
        .cpus = OR_DEFAULT(options->cpus, OR_DEFAULT(image->cpus, 1)),
        .memory_bytes =
            OR_DEFAULT(options->memory_bytes, OR_DEFAULT(image->memory_bytes, DEFAULT_MEMORY_BYTES)) /
            HUGE_PAGE_BYTES * HUGE_PAGE_BYTES,
        .disk_bytes =
            OR_DEFAULT(options->disk_bytes, OR_DEFAULT(image->disk_bytes, DEFAULT_DISK_BYTES)) / MIB * MIB,
        .disk_bytes_per_s = options->disk_bytes_per_s,
        .disk_ops_per_s = options->disk_ops_per_s,
        .start = files->kernel.modules[0] ? START_FROM_KILNS_INITRAMFS
                 : files->initrd[0]       ? START_FROM_OWN_INITRD
                                          : START_FROM_DISK,
        .has_tuned_kernel = files->kernel.is_tuned,
        .kernel_args = OR_DEFAULT(options->kernel_args, ""),
        .devices = options->devices,
    };
}

static int check_rate(const char *what, uint64_t rate, uint64_t least, const char *unit, struct error *err) {
    return rate ? check_range(what, rate, least, 1024 * GIB, unit, err) : 0;
}

/* 0, with errno, if it cannot be told. */
static uint64_t host_memory_bytes(void) {
    struct sysinfo host;
    return sysinfo(&host) < 0 ? 0 : host.totalram * host.mem_unit;
}

/* Nobody has asked for the save that makes a template, so it must not run the host out of memory. */
static bool is_too_large_for_template(const struct make *make) {
    return make->backend->saves_all_pages && make->shape.memory_bytes > host_memory_bytes() / 2;
}

static int check_shape(const struct shape *shape, struct error *err) {
    uint64_t host_mib = host_memory_bytes() / MIB;
    if (!host_mib) return error_errno(err, "ask for this machine's memory");
    if (check_range("a vCPU count", shape->cpus, 1, MAX_CPUS, "", err) < 0 ||
        check_range("a memory size", shape->memory_bytes / MIB, MIN_MEMORY_MIB, host_mib, " MiB", err) < 0 ||
        check_range("a disk size", shape->disk_bytes / MIB, MIN_DISK_MIB, MAX_DISK_MIB, " MiB", err) < 0 ||
        check_rate("a disk rate", shape->disk_bytes_per_s, MIN_DISK_BYTES_PER_S, " bytes a second", err) <
            0 ||
        check_rate("a disk rate", shape->disk_ops_per_s, MIN_DISK_OPS_PER_S, " operations a second", err) < 0)
        return -1;
    return check_range("a kernel command line", strlen(shape->kernel_args), 0, MAX_KERNEL_ARGS_BYTES,
                       " bytes", err);
}

static int check_bridge(const struct kiln_sandbox_options *options, struct error *err) {
    if (!is_plain_name(options->bridge) || strlen(options->bridge) >= IFNAMSIZ)
        return error_set(err, EINVAL, "\"%.100s\" is not the name of a bridge", options->bridge);
    if (!options->snapshot || options->flags & KILN_SANDBOX_COLD) return 0;
    error_format(err, ENOTSUP, "a snapshot's memory knows of no network card, so it cannot join a bridge");
    return error_remedy(err, COLD_REMEDY);
}

static int check_flags(const struct kiln_sandbox_options *options, struct error *err) {
    if (options->flags &
        ~(uint64_t)(KILN_SANDBOX_COLD | KILN_SANDBOX_RESUME | KILN_SANDBOX_DETACHED | KILN_SANDBOX_IDLE))
        return error_set(err, ENOTSUP, "a sandbox flag is set that libkiln " KILN_VERSION " does not have");
    if (options->flags & KILN_SANDBOX_IDLE && !(options->flags & KILN_SANDBOX_COLD))
        return error_set(err, EINVAL, "KILN_SANDBOX_IDLE needs KILN_SANDBOX_COLD");
    if (options->flags & KILN_SANDBOX_RESUME && !options->snapshot)
        return error_set(err, EINVAL, "to resume a paused sandbox, give its id as the snapshot");
    return options->bridge ? check_bridge(options, err) : 0;
}

static bool has_devices(const struct kiln_sandbox_options *options) {
    return options->devices && options->devices[0];
}

static int check_devices(const struct paths *paths, const struct kiln_sandbox_options *options,
                         const struct shape *shape, struct error *err) {
    if (!has_devices(options)) return 0;
    if (options->snapshot && !(options->flags & KILN_SANDBOX_COLD)) {
        error_format(err, ENOTSUP, "a snapshot's memory knows of no device, so it cannot be given one");
        return error_remedy(err, COLD_REMEDY);
    }
    if (vfio_check_list(options->devices, paths->devices, err) < 0) return -1;
    AUTO_CLOSE int root_fd = open("/", O_PATH | O_CLOEXEC);
    struct pci_address address;
    for (const char *list = options->devices; vfio_next(&list, &address);)
        if (vfio_examine(root_fd, address.text, paths->devices, err) < 0) return -1;
    return vfio_check_pinning(shape->memory_bytes, err);
}

/* For a sandbox that boots. */
static const struct backend *choose_backend(const struct kiln_sandbox_options *options,
                                            const struct shape *shape, struct error *err) {
    const struct {
        enum ability ability;
        bool is_needed;
    } needs[] = {
        {CAN_SAVE, options->snapshot},
        {CAN_HAVE_VOLUMES, options->mounts && options->mounts[0].volume},
        {CAN_JOIN_BRIDGE, options->bridge},
        {CAN_HAVE_DEVICES, has_devices(options)},
        {CAN_BOOT_ROOTFS, options->rootfs},
        {CAN_BOOT_KERNEL, options->kernel},
        {CAN_TAKE_KERNEL_ARGS, shape->kernel_args[0]},
        {CAN_LIMIT_DISK_RATE, shape->disk_bytes_per_s || shape->disk_ops_per_s},
        {CAN_HAVE_MANY_CPUS, shape->cpus >= MANY_CPUS},
    };
    unsigned abilities = 0;
    for (size_t i = 0; i < COUNT_OF(needs); i++) abilities |= needs[i].is_needed ? needs[i].ability : 0;
    return backend_choose(options->backend, abilities, err);
}

int blueprint_check_options(const struct paths *paths, const struct kiln_sandbox_options *options,
                            struct error *err) {
    struct shape shape = choose_shape(options, &(struct image){0}, &(struct boot_files){0});
    if (check_flags(options, err) < 0 || boot_files_check(options, err) < 0 || mounts_check(options, err) < 0)
        return -1;
    bool restores = options->snapshot && !(options->flags & KILN_SANDBOX_COLD);
    if (!(restores ? backend_choose(OR_DEFAULT(options->backend, "auto"), CAN_SAVE, err)
                   : choose_backend(options, &shape, err)))
        return -1;
    return check_shape(&shape, err) < 0 ? -1 : check_devices(paths, options, &shape, err);
}

/* ---- From an image ---- */

static uint64_t digest_text(uint64_t digest, const char *text) {
    return XXH3_64bits_withSeed(text, strlen(text), digest);
}

static uint64_t digest_file(uint64_t digest, const char *path) {
    struct stat file = {0};
    stat(path, &file);
    const int64_t marks[] = {(int64_t)file.st_ino, file.st_size, file.st_mtim.tv_sec, file.st_mtim.tv_nsec};
    return XXH3_64bits_withSeed(marks, sizeof marks, digest);
}

static int name_template(struct blueprint *blueprint, struct error *err) {
    struct make *make = &blueprint->make;
    const struct kernel *kernel = &blueprint->files.kernel;
    struct arguments args = {0};
    const struct shape *shape = &make->shape;
    const uint64_t sizes[] = {shape->cpus, shape->memory_bytes, shape->disk_bytes, shape->disk_bytes_per_s,
                              shape->disk_ops_per_s};
    ARGUMENTS_ADD(&args, make->backend->name, blueprint->image.root, kernel->vmlinux,
                  backend_kernel_line(make->backend, shape, &args));
    if (make->backend->add_arguments) make->backend->add_arguments(make->backend, shape, &args);
    uint64_t digest = XXH3_64bits(sizes, sizeof sizes);
    for (size_t i = 0; i < args.count; i++) digest = digest_text(digest, args.argv[i]);
    snprintf(make->template, sizeof make->template, "%s-%016" PRIx64, make->image, digest);

    AUTO_FREE char *settings = json_dumps(blueprint->image.manifest, JSON_COMPACT);
    if (!settings) return error_no_memory(err);
    const char *const files[] = {blueprint->image.root, kernel->vmlinux, kernel->modules, blueprint->init,
                                 blueprint->vmm};
    for (size_t i = 0; i < COUNT_OF(files); i++) digest = digest_file(digest, files[i]);
    digest = digest_text(digest, backend_cpu(make->backend, (char[CPU_TEXT_BYTES]){0}));
    for (size_t i = 0; blueprint->image.warm_cells && i < LANGUAGE_COUNT; i++)
        for (const char *const *source = languages[i].sources; *source; source++)
            digest = digest_text(digest, *source);
    make->fingerprint = digest_text(digest, settings) >> 1; /* to fit JSON's signed numbers */
    return 0;
}

static int from_image(struct blueprint *blueprint, const struct paths *paths,
                      const struct kiln_sandbox_options *options, struct error *err) {
    struct make *make = &blueprint->make;
    if (!backend_choose(options->backend, 0, err) ||
        boot_files_find(&blueprint->files, &blueprint->image, paths, options, err) < 0)
        return -1;
    make->shape = choose_shape(options, &blueprint->image, &blueprint->files);
    if (!(make->backend = choose_backend(options, &make->shape, err))) return -1;
    if (!make->backend->kernel_options) blueprint->files.kernel = (struct kernel){0};
    snprintf(make->image, sizeof make->image, "%s", options->rootfs ? "" : kiln_image_name(options->image));
    memcpy(make->kernel, blueprint->files.kernel.release, sizeof make->kernel);
    return 0;
}

/* ---- From a snapshot ---- */

static int check_needs(const struct manifest *manifest, const struct make *make, struct error *err) {
    char text[CPU_TEXT_BYTES];
    const char *cpu = backend_cpu(make->backend, text);
    if (!manifest->has_memory) return error_set(err, ENOTSUP, "its memory was not saved");
    if (manifest->machine != MACHINE_VERSION)
        return error_set(err, ENOTSUP, "it needs the devices of a later kiln");
    if (strcmp(manifest->backend, make->backend->name) != 0)
        return error_set(err, ENOTSUP, "it needs the back end %.40s", manifest->backend);
    if (strcmp(manifest->cpu, cpu) != 0)
        return error_set(err, ENOTSUP, "it needs the CPU %.100s, and this machine's is %s", manifest->cpu,
                         cpu);
    if (make->shape.cpus == manifest->cpus && make->shape.memory_bytes == manifest->memory_bytes) return 0;
    return error_set(err, ENOTSUP, "it needs %" PRIu64 " vCPUs and %llu MiB of memory, as it had",
                     manifest->cpus, manifest->memory_bytes / MIB);
}

static int choose_backend_to_restore(struct make *make, const struct manifest *manifest, const char *wanted,
                                     struct error *err) {
    bool is_open = backend_is_allowed(manifest->backend, wanted);
    make->backend = backend_choose(is_open ? manifest->backend : wanted, CAN_SAVE, err);
    return make->backend ? check_needs(manifest, make, err)
                         : error_wrap(err, "it needs %.40s", manifest->backend);
}

static int from_snapshot(struct blueprint *blueprint, const struct paths *paths,
                         const struct kiln_sandbox_options *options, const char *shelf, struct error *err) {
    struct make *make = &blueprint->make;
    const struct manifest *manifest = &blueprint->manifest;
    bool is_cold = options->flags & KILN_SANDBOX_COLD;
    if (snapshots_find(&blueprint->manifest, blueprint->snapshot, shelf, options->snapshot, err) < 0)
        return -1;
    if (image_open(&blueprint->image, shelf, options->snapshot, err) < 0)
        return err->code == EINVAL ? error_remedy(err, "bring the snapshot back from a backup") : -1;
    if (is_cold && boot_files_find_kernel(&blueprint->files, paths, options, err) < 0) return -1;

    struct image sizes = {
        .cpus = manifest->cpus, .memory_bytes = manifest->memory_bytes, .disk_bytes = manifest->disk_bytes};
    make->shape = choose_shape(options, &sizes, &blueprint->files);
    make->shape.disk_bytes_per_s = OR_DEFAULT(options->disk_bytes_per_s, manifest->disk_bytes_per_s);
    make->shape.disk_ops_per_s = OR_DEFAULT(options->disk_ops_per_s, manifest->disk_ops_per_s);
    snprintf(make->image, sizeof make->image, "%s", manifest->image);
    snprintf(make->kernel, sizeof make->kernel, "%s",
             is_cold ? blueprint->files.kernel.release : manifest->kernel);
    if (make->shape.disk_bytes != manifest->disk_bytes)
        return error_set(err, EINVAL, "the disk of the snapshot %s has %llu MiB, and keeps that size",
                         options->snapshot, manifest->disk_bytes / MIB);
    if (options->flags & KILN_SANDBOX_RESUME && !manifest->is_pause)
        return error_set(err, EINVAL, "the snapshot %s is not a paused sandbox", options->snapshot);

    if (is_cold) return (make->backend = choose_backend(options, &make->shape, err)) ? 0 : -1;
    if (choose_backend_to_restore(make, manifest, options->backend, err) == 0) return 0;
    error_format_context(err, "restore %s", options->snapshot);
    return error_remedy(err, "give it that, or " COLD_REMEDY);
}

static int find_programs(struct blueprint *blueprint, const struct paths *paths, struct error *err) {
    const struct backend *backend = blueprint->make.backend;
    if (paths_find_helper(paths, "kiln-keeper", blueprint->keeper, err) < 0 ||
        paths_find_helper(paths, "kiln-init", blueprint->init, err) < 0 ||
        (backend->helper && paths_find_helper(paths, backend->helper, blueprint->device, err) < 0))
        return -1;
    return backend->find(blueprint->vmm, err);
}

/* Volumes that its memory does not know have to be plugged in. */
static int check_volumes(const struct blueprint *blueprint, struct error *err) {
    bool restores = blueprint->snapshot[0] && !(blueprint->flags & KILN_SANDBOX_COLD);
    bool plugs = restores && blueprint->mounts.count && !blueprint->is_mounted;
    return backend_check_abilities(blueprint->make.backend, plugs ? CAN_PLUG_VOLUMES : 0, err);
}

int blueprint_make(struct blueprint *blueprint, const struct paths *paths,
                   const struct kiln_sandbox_options *options, const char *shelf, struct error *err) {
    *blueprint = (struct blueprint){.flags = options->flags};
    if (check_flags(options, err) < 0 || boot_files_check(options, err) < 0 ||
        (options->snapshot ? from_snapshot(blueprint, paths, options, shelf, err)
                           : from_image(blueprint, paths, options, err)) < 0 ||
        check_shape(&blueprint->make.shape, err) < 0 || mounts_choose(blueprint, paths, options, err) < 0)
        return -1;
    if (check_volumes(blueprint, err) < 0 || check_devices(paths, options, &blueprint->make.shape, err) < 0 ||
        find_programs(blueprint, paths, err) < 0)
        return -1;
    if (image_unpacked_shelf(blueprint->unpacked, paths->images, paths->home) < 0)
        return error_errno(err, "%s", paths->images);
    uint64_t *card_address = &blueprint->make.shape.card_address;
    if (options->bridge && getrandom(card_address, sizeof *card_address, 0) < 0)
        return error_errno(err, "draw random bytes");
    blueprint->make.has_devices = has_devices(options);
    bool is_one_of_a_kind = options->snapshot || options->bridge || has_devices(options) || options->rootfs ||
                            options->flags & KILN_SANDBOX_COLD;
    unsigned abilities = CAN_SAVE | (blueprint->mounts.count ? CAN_PLUG_VOLUMES : 0);
    blueprint->uses_template = !is_one_of_a_kind && !(blueprint->make.backend->lacks & abilities) &&
                               !is_too_large_for_template(&blueprint->make);
    return is_one_of_a_kind ? 0 : name_template(blueprint, err);
}

void blueprint_close(struct blueprint *blueprint) {
    image_close(&blueprint->image);
    manifest_close(&blueprint->manifest);
}
