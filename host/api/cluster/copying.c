#include "host/api/cluster/copying.h"

#include "host/api/cluster/roster.h"
#include "host/disk/image.h"
#include "host/disk/snapshot.h"
#include "host/http/client.h"
#include "host/service/drain.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <sys/stat.h>

#define LOOK_MS 250

struct copying {
    struct toil toil;
    struct node *node; /* of which the thread uses only the stock, the shelf and the TLS */
    char source[NODE_NAME_BYTES + 1], address[320];
    struct copy_name name;
    json_t *files;
    void (*done)(void *data, const struct error *failure);
    void *data;
};

struct copy_name copy_name_of(const json_t *files) {
    AUTO_FREE char *text = json_dumps(files, JSON_COMPACT | JSON_SORT_KEYS);
    uint8_t digest[SHA256_DIGEST_LENGTH];
    char spelt[DIGEST_TEXT_BYTES];
    struct copy_name name;
    text_hex(spelt, SHA256((const uint8_t *)OR_DEFAULT(text, ""), text ? strlen(text) : 0, digest),
             SHA256_DIGEST_LENGTH);
    snprintf(name.text, sizeof name.text, "%.*s", COPY_NAME_BYTES, spelt);
    return name;
}

/* Counts as a use of it. */
static bool is_there(const struct node *node, const char *name) {
    char path[PATH_MAX];
    return text_format(path, sizeof path, "%s/%s", node->copies, name) == 0 &&
           utimensat(AT_FDCWD, path, NULL, 0) == 0;
}

/* ---- One file, on a loop of the thread's own, which may block ---- */

struct download {
    struct toil *toil;
    int fd, status;
    EVP_MD_CTX *hash;
    struct fetch *fetch;
    struct alarm *alarm;
    uint64_t heard_ms, patience_ms;
};

static void on_head(void *data, int status, const struct http_header *headers) {
    (void)headers;
    ((struct download *)data)->status = status;
}

/* Holes stay holes. */
static size_t on_body(void *data, struct bytes bytes) {
    struct download *download = data;
    bool is_blank = bytes.len > 1 && !bytes.data[0] && memcmp(bytes.data, bytes.data + 1, bytes.len - 1) == 0;
    if (is_blank ? lseek(download->fd, (off_t)bytes.len, SEEK_CUR) < 0
                 : write_all(download->fd, bytes.data, bytes.len) < 0) {
        error_format_errno(&download->toil->failure, "write it");
        return 0;
    }
    EVP_DigestUpdate(download->hash, bytes.data, bytes.len);
    download->heard_ms = monotonic_ms();
    return bytes.len;
}

static void on_done(void *data, const struct error *failure) {
    struct download *download = data;
    if (failure) error_format(&download->toil->failure, ENOT_SERVING, "%s", failure->message);
    download->fetch = NULL;
    alarm_close(&download->alarm);
}

static void look(void *data) {
    struct download *download = data;
    if (monotonic_ms() - download->heard_ms > download->patience_ms)
        error_format(&download->toil->failure, ENOT_SERVING, "that has fallen silent");
    if (!download->toil->failure.code && toil_carry_on(download->toil) == 0)
        return alarm_set(download->alarm, LOOK_MS);
    fetch_cancel(download->fetch);
    on_done(download, NULL);
}

static int run_download(struct download *download, const struct fetch_options *options) {
    struct error *err = &download->toil->failure;
    uv_loop_t loop;
    if ((errno = -uv_loop_init(&loop))) return error_errno(err, "start to");
    if (!(download->alarm = alarm_open(&loop, look, download)))
        *err = NO_MEMORY;
    else if (fetch_start(&loop, options, &download->fetch, err) == 0)
        alarm_set(download->alarm, LOOK_MS);
    else
        alarm_close(&download->alarm);
    uv_run(&loop, UV_RUN_DEFAULT);
    uv_loop_close(&loop);
    return err->code ? -1 : 0;
}

static void download_free(struct download *download) {
    close_fd(&download->fd);
    EVP_MD_CTX_free(download->hash);
}

/* The jail's user must read an image; the folders above it are private. */
static int download_file(struct copying *copying, const struct folder *draft, const char *name,
                         const char *digest) {
    struct error *err = &copying->toil.failure;
    AUTO(download_free)
    struct download download = {
        &copying->toil, openat(draft->fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
        .hash = EVP_MD_CTX_new(), .heard_ms = monotonic_ms(), copying->node->membership.lease_ms};
    char url[sizeof copying->address + 128], found[DIGEST_TEXT_BYTES];
    uint8_t bytes[SHA256_DIGEST_LENGTH];
    if (download.fd < 0 || (strcmp(name, SNAPSHOT_IMAGE) == 0 && fchmod(download.fd, 0644) < 0))
        return error_errno(err, "make its %s", name);
    if (!download.hash || !EVP_DigestInit(download.hash, EVP_sha256())) return error_no_memory(err);
    snprintf(url, sizeof url, "%s" PEER_PATH "/files/%.64s", copying->address, digest);
    if (run_download(&download,
                     &(struct fetch_options){"GET", url, .tls = copying->node->tls, .on_head = on_head,
                                             on_body, .on_done = on_done, .data = &download}) < 0)
        return -1;
    EVP_DigestFinal(download.hash, bytes, NULL);
    text_hex(found, bytes, SHA256_DIGEST_LENGTH);
    if (download.status != 200)
        return error_set(err, ENOT_SERVING, "its %s has just changed; try again", name);
    if (strcmp(found, digest) != 0)
        return error_set(err, EIO, "its %s does not have the digest %s", name, digest);
    return ftruncate(download.fd, lseek(download.fd, 0, SEEK_CUR)) < 0
               ? error_errno(err, "write its %s", name)
               : 0;
}

/* ---- The folder ---- */

static int link_file(struct stock *stock, const struct folder *draft, const char *name, const char *digest) {
    AUTO_CLOSE int fd = stock_take(stock, digest);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return fd < 0 ? -1 : linkat(AT_FDCWD, path, draft->fd, name, AT_SYMLINK_FOLLOW);
}

static int never_stop(struct error *err) {
    (void)err;
    return 0;
}

static int fill_and_publish(struct copying *copying) {
    struct node *node = copying->node;
    struct error *err = &copying->toil.failure;
    AUTO(folder_remove) struct folder draft = NO_FOLDER;
    const char *name;
    json_t *digest;
    if (snapshot_begin(&draft, node->copies, err) < 0) return -1;
    json_object_foreach(copying->files, name, digest) {
        const char *text = text_at(copying->files, name);
        if (!is_plain_name(name)) return error_set(err, EINVAL, "\"%.100s\" cannot name a file of it", name);
        if (link_file(&node->stock, &draft, name, text) < 0 && download_file(copying, &draft, name, text) < 0)
            return -1;
    }
    return snapshot_flush(&draft, never_stop, err) < 0
               ? -1
               : snapshot_publish(&draft, node->copies, copying->name.text, true, err);
}

static void copy(struct toil *toil) {
    struct copying *copying = CONTAINER_OF(toil, struct copying, toil);
    if (is_there(copying->node, copying->name.text)) return;
    if (fill_and_publish(copying) < 0)
        error_format_context(&toil->failure, "copy an image from the node %s", copying->source);
    else
        stock_add_all(&copying->node->stock, copying->node->copies, copying->name.text, copying->files);
}

static void on_copied(struct toil *toil) {
    AUTO_FREE struct copying *copying = CONTAINER_OF(toil, struct copying, toil);
    json_decref(copying->files);
    copying->done(copying->data, toil->failure.code ? &toil->failure : NULL);
}

void copy_fetch(struct node *node, const char *source, json_t *files,
                void (*done)(void *data, const struct error *failure), void *data) {
    const struct copy_name name = copy_name_of(files);
    struct error err = NO_MEMORY;
    if (is_there(node, name.text)) return done(data, NULL);
    bool may = service_check_open(node->service, true, &err) == 0 && roster_check(node, source, &err) == 0 &&
               admission_check_disk(&node->service->admission, &err) == 0 &&
               toils_check_room(&node->copying, &err) == 0;
    struct copying *copying = may ? malloc(sizeof *copying) : NULL;
    if (!copying) return done(data, &err);
    *copying = (struct copying){
        {copy, on_copied, .toils = &node->copying}, node, .name = name, json_deep_copy(files), done, data};
    snprintf(copying->source, sizeof copying->source, "%s", source);
    snprintf(copying->address, sizeof copying->address, "%s", roster_address(node, source));
    toil_submit(&node->copying, &copying->toil);
}
