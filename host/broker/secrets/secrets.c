#include "host/broker/secrets/secrets.h"

#include "host/broker/boundary.h"
#include "host/broker/network/network.h"
#include "host/broker/secrets/charter.h"
#include "host/broker/secrets/notary.h"
#include "host/broker/secrets/trust.h"
#include "protocol/base/cleanup.h"
#include "protocol/trust.h"
#include <inttypes.h>
#include <sys/random.h>

#define REVIVAL_MS 1000 /* between the starts of notaries that die */

struct secrets {
    struct charter charter;
    char *seed;
    struct trust trust;
    struct notary *notary; /* NULL if nothing is bound, or it has died */
    struct error death;
    uint64_t revived_ms;
};

static bool is_in_use(const struct secrets *secrets) {
    return secrets && secrets->charter.bindings.len;
}

/* ---- The notary ---- */

static void on_notary_ready(void *data, const char *certificate) {
    trust_take_certificate(&((struct secrets *)data)->trust, certificate);
}

static void on_notary_gone(void *data, const struct error *why) {
    struct secrets *secrets = data;
    secrets->death = *why;
    trust_lose_notary(&secrets->trust, why);
    notary_close(&secrets->notary);
}

static struct notary *start_notary(kiln_sandbox *sandbox, const struct charter *charter, struct error *err) {
    static const struct notary_events events = {on_notary_ready, on_notary_gone};
    return notary_start(sandbox->broker, buffer_bytes(&charter->terms), &events, sandbox->secrets, err);
}

static int need_notary(kiln_sandbox *sandbox, struct error *err) {
    struct secrets *secrets = sandbox->secrets;
    uint64_t now_ms = fresh_now_ms(sandbox->broker->loop);
    if (!secrets->notary && now_ms - secrets->revived_ms >= REVIVAL_MS) {
        secrets->revived_ms = now_ms;
        secrets->notary = start_notary(sandbox, &secrets->charter, &secrets->death);
    }
    if (secrets->notary) return 0;
    *err = secrets->death;
    return -1;
}

/* ---- For the network ---- */

static bool covers(kiln_sandbox *sandbox, const char *name, uint16_t port) {
    return charter_covers(&sandbox->secrets->charter, name, port);
}

static int take(kiln_sandbox *sandbox, const char *name, uint16_t port, int server_fd, struct error *err) {
    AUTO_CLOSE int owned = server_fd;
    return need_notary(sandbox, err) < 0 ? -1 : notary_take(sandbox->secrets->notary, name, port, owned, err);
}

/* ---- For jobs ---- */

static void install_authority(kiln_sandbox *sandbox) {
    struct trust *trust = &sandbox->secrets->trust;
    struct error err;
    trust_install(trust, sandbox);
    if (trust->job && !trust->certificate && need_notary(sandbox, &err) < 0) trust_lose_notary(trust, &err);
}

const char *const *secrets_prepare_job(kiln_sandbox *sandbox) {
    static const char *const settings[] = {TRUST_SETTINGS, NULL};
    if (!is_in_use(sandbox->secrets)) return NULL;
    install_authority(sandbox);
    return settings;
}

const kiln_job *secrets_awaited_job(const kiln_sandbox *sandbox) {
    return sandbox->secrets ? sandbox->secrets->trust.job : NULL;
}

int secrets_check_trust(const kiln_sandbox *sandbox, struct error *err) {
    if (!is_in_use(sandbox->secrets) || !sandbox->secrets->trust.failure.code) return 0;
    *err = sandbox->secrets->trust.failure;
    return -1;
}

/* A sandbox takes no job while it is being adopted. */
void secrets_serve(kiln_sandbox *sandbox) {
    if (is_in_use(sandbox->secrets) && !sandbox->secrets->trust.failure.code) install_authority(sandbox);
}

/* ---- Setting them ---- */

static void forget_seed(char **seed) {
    if (*seed) explicit_bzero(*seed, strlen(*seed));
    free(TAKE(*seed));
}

/* Without a seed, the sandbox keeps the authority that it has. */
static char *choose_seed(const struct secrets *secrets, const char *given, struct error *err) {
    uint64_t random[4];
    char *seed = NULL;
    if (given && given[0])
        seed = strdup(given);
    else if (secrets->seed)
        seed = strdup(secrets->seed);
    else if (getrandom(random, sizeof random, 0) == sizeof random &&
             asprintf(&seed, "%" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64, random[0], random[1], random[2],
                      random[3]) < 0)
        seed = NULL;
    if (!seed) error_format_errno(err, "make a seed for the sandbox's authority");
    return seed;
}

static int set(kiln_sandbox *sandbox, const struct kiln_secrets_options *given, struct error *err) {
    static const struct interceptor interceptor = {covers, take};
    struct kiln_secrets_options options;
    if (options_copy(&options, sizeof options, given, err) < 0) return -1;
    if (sandbox->is_ending || sandbox->is_leaving) return sandbox_check_open(sandbox, err);
    if (!sandbox->secrets && !(sandbox->secrets = calloc(1, sizeof *sandbox->secrets)))
        return error_no_memory(err);

    struct secrets *secrets = sandbox->secrets;
    AUTO(forget_seed) char *seed = choose_seed(secrets, options.seed, err);
    AUTO(charter_free) struct charter charter = {0};
    struct notary *notary = NULL;
    options.seed = seed;
    if (!seed || charter_write(&charter, &options, err) < 0 ||
        (charter.bindings.len && !(notary = start_notary(sandbox, &charter, err))))
        return -1;

    if (!notary || !secrets->seed || strcmp(seed, secrets->seed) != 0) trust_forget(&secrets->trust);
    notary_close(&secrets->notary);
    charter_free(&secrets->charter);
    forget_seed(&secrets->seed);
    secrets->notary = notary;
    secrets->charter = charter;
    secrets->seed = TAKE(seed);
    charter = (struct charter){0};
    if (notary) install_authority(sandbox);
    return network_intercept(sandbox, &interceptor, err);
}

int kiln_secrets_set(kiln_sandbox *sandbox, const struct kiln_secrets_options *options, kiln_error *err) {
    struct error fault;
    return set(sandbox, options, &fault) < 0 ? error_export(&fault, err) : 0;
}

void secrets_free(kiln_sandbox *sandbox) {
    AUTO_FREE struct secrets *secrets = TAKE(sandbox->secrets);
    if (!secrets) return;
    trust_forget(&secrets->trust);
    notary_close(&secrets->notary);
    charter_free(&secrets->charter);
    forget_seed(&secrets->seed);
}
