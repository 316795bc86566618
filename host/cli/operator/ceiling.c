#include "host/cli/operator/ceiling.h"

#include "host/cli/library.h"
#include "host/cli/say.h"
#include "protocol/base/text.h"
#include <string.h>

#define LIST_BYTES 300

static bool allows_internet(const char *rule) {
    return strcmp(rule, "*") == 0 || text_starts_with(rule, "*:") || strstr(rule, "/0");
}

static int check_sense(const struct network_plan *plan, struct error *err) {
    bool has_internet = false;
    for (size_t i = 0; i < plan->allow.count; i++) has_internet |= allows_internet(plan->allow.items[i]);
    if (has_internet || !plan->deny.count || !plan->allow.count) return 0;
    error_format(err, EINVAL, "deny takes addresses out of the whole internet, which is not allowed here");
    return error_remedy(err, "set network to nat, or leave deny out: what is not allowed is refused");
}

int ceiling_settle(struct ceiling *ceiling, const struct settings *settings, struct terms *terms,
                   struct error *err) {
    struct network_choices choices = settings->network;
    /* The command line wins over the file, whichever of the two says none. */
    if (choices.mode && strcasecmp(choices.mode, "none") == 0 &&
        settings_has(settings, "network") != settings_has(settings, "allow")) {
        if (settings_has(settings, "network")) choices.allow = (struct words){0};
        choices.mode = NULL;
    }
    if (network_plan_make(&ceiling->plan, &choices, err) < 0 || check_sense(&ceiling->plan, err) < 0 ||
        words_split(&ceiling->bridges, OR_DEFAULT(settings->operating.bridges, ""), err) < 0)
        return -1;
    terms->network = ceiling->plan.options;
    terms->ceiling = ceiling->plan.options.rules;
    terms->authority = choices.authority;
    terms->bridges = ceiling->bridges.items;
    kiln_error cause;
    return kiln_network_check(&terms->network, &cause) < 0 ? library_error(err, &cause) : 0;
}

void ceiling_free(struct ceiling *ceiling) {
    network_plan_free(&ceiling->plan);
    words_free_owned(&ceiling->bridges);
}

int ceiling_check_files(const struct terms *terms, struct error *err) {
    if (!terms->authority || network_check_authority(terms->authority, err) == 0) return 0;
    return error_wrap(err, "ca-file");
}

static const char *join(char list[static LIST_BYTES], const char *const *words) {
    size_t len = 0, room = LIST_BYTES - sizeof ", and 1000000 more";
    for (; *words; words++) {
        const char *word = strcmp(*words, "*") == 0 ? "the public internet" : *words;
        if (len && len + strlen(", ") + strlen(word) >= room) break;
        len += (size_t)snprintf(list + len, room - len, "%s%.*s", len ? ", " : "", (int)room - 1, word);
    }
    if (*words) snprintf(list + len, LIST_BYTES - len, ", and %zu more", text_count(words));
    return list;
}

void ceiling_announce(const struct terms *terms) {
    char allowed[LIST_BYTES], others[LIST_BYTES];
    const char *const *deny = terms->ceiling.deny;
    if (terms->ceiling.allow)
        say("a sandbox that asks for nothing may reach %s%s%s; none may reach more but its owner's other "
            "sandboxes",
            join(allowed, terms->ceiling.allow), deny ? ", but not " : "", deny ? join(others, deny) : "");
    else
        say("sandboxes have no network beyond each other; --allow RULE or --network nat gives them one");
    if (terms->bridges)
        say("a sandbox may ask for a card on %s, where no rule applies", join(others, terms->bridges));
}
