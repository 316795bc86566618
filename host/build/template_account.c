/* Adds accounts and programs to a template. The scripts run in its VM, where they count on little more than a
 * POSIX shell, mkdir, chmod and chown. */
#include "host/build/template.h"

#include "protocol/base/cleanup.h"
#include <string.h>

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"
#define MAX_ACCOUNT_BYTES 32

/* For the account $1, which may use sudo if $2 is "true". */
#define ADD_ACCOUNT                                                                                        \
    "set -e\n"                                                                                             \
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH\n"                            \
    "has() { command -v \"$1\" > /dev/null; }\n"                                                           \
    "lists() {\n"                                                                                          \
    "    while IFS=: read -r name _ id _ || [ -n \"$name\" ]; do\n"                                        \
    "        if [ \"$name\" = \"$2\" ] || [ \"$id\" = \"$2\" ]; then return 0; fi\n"                       \
    "    done < \"$1\"\n"                                                                                  \
    "    return 1\n"                                                                                       \
    "}\n"                                                                                                  \
    "append() {\n"                                                                                         \
    "    while IFS= read -r unended; do :; done < \"$1\"\n"                                                \
    "    if [ -n \"$unended\" ]; then echo >> \"$1\"; fi\n"                                                \
    "    echo \"$2\" >> \"$1\"\n"                                                                          \
    "}\n"                                                                                                  \
    "mkdir -p /etc /home\n"                                                                                \
    "[ -s /etc/passwd ] || echo root:x:0:0:root:/root:/bin/sh > /etc/passwd\n"                             \
    "[ -s /etc/group ] || echo root:x:0: > /etc/group\n"                                                   \
    "if ! lists /etc/passwd \"$1\"; then\n"                                                                \
    "    uid=1000\n"                                                                                       \
    "    while lists /etc/passwd $uid || lists /etc/group $uid; do uid=$((uid + 1)); done\n"               \
    "    lists /etc/group \"$1\" || append /etc/group \"$1:x:$uid:\"\n"                                    \
    "    lists /etc/group \"$1\" && gid=$id\n"                                                             \
    "    append /etc/passwd \"$1:x:$uid:$gid::/home/$1:/bin/bash\"\n"                                      \
    "    if [ -f /etc/shadow ]; then append /etc/shadow \"$1:*:::::::\"; fi\n"                             \
    "    if [ ! -d \"/home/$1\" ] && [ -d /etc/skel ] && has cp; then cp -RP /etc/skel \"/home/$1\"; fi\n" \
    "    mkdir -p \"/home/$1\"\n"                                                                          \
    "    chown -Rh \"$uid:$gid\" \"/home/$1\"\n"                                                           \
    "fi\n"                                                                                                 \
    "if [ \"$2\" = true ]; then\n"                                                                         \
    "    mkdir -p /etc/sudoers.d\n"                                                                        \
    "    rules=/etc/sudoers.d/kiln\n"                                                                      \
    "    [ -f $rules ] || echo 'Defaults !fqdn' > $rules\n"                                                \
    "    echo \"$1 ALL=(ALL:ALL) NOPASSWD: ALL\" >> $rules\n"                                              \
    "    chmod 440 $rules\n"                                                                               \
    "fi\n"

/* A template is of use without sudo, bash and ss, so a server with no network builds it all the same. The
 * SDKs run every command in a login shell, in which most systems' /etc/profile would drop the image's PATH.
 */
#define FURNISH                                                                                        \
    "missing=\n"                                                                                       \
    "for program in bash sudo; do has $program || missing=\"$missing $program\"; done\n"               \
    "has ss || if has dnf || has microdnf; then missing=\"$missing iproute\"\n"                        \
    "else missing=\"$missing iproute2\"; fi\n"                                                         \
    "if [ -z \"$missing\" ]; then :\n"                                                                 \
    "elif has apt-get; then\n"                                                                         \
    "    apt-get -qq -o Acquire::Retries=0 update &&\n"                                                \
    "        DEBIAN_FRONTEND=noninteractive apt-get -qq --no-install-recommends install $missing\n"    \
    "elif has apk; then apk add --no-cache $missing\n"                                                 \
    "elif has dnf; then dnf -qy install $missing\n"                                                    \
    "elif has microdnf; then microdnf -y install $missing\n"                                           \
    "fi || :\n"                                                                                        \
    "has sudo || echo 'kiln: the image has no sudo, and it could not be installed; give commands the " \
    "user root, or build again without the cache'\n"                                                   \
    "if [ -e /bin/bash ]; then :\n"                                                                    \
    "elif has bash; then ln -s \"$(command -v bash)\" /bin/bash\n"                                     \
    "else\n"                                                                                           \
    "    echo 'kiln: the image has no bash, and it could not be installed; /bin/bash runs /bin/sh'\n"  \
    "    printf '#!/bin/sh\\nexec /bin/sh \"$@\"\\n' > /bin/bash\n"                                    \
    "    chmod 755 /bin/bash\n"                                                                        \
    "fi\n"                                                                                             \
    "if [ -f /etc/profile ] && [ -d /etc/profile.d ] && has cat; then\n"                               \
    "    profile=$(cat /etc/profile)\n"                                                                \
    "    printf 'kiln_path=$PATH\\n%s\\n' \"$profile\" > /etc/profile\n"                               \
    "    echo 'PATH=${kiln_path:-$PATH}; unset kiln_path' > /etc/profile.d/00-kiln-path.sh\n"          \
    "fi\n"                                                                                             \
    "if [ -d /usr/local ] && has find; then find /usr/local -type d -exec chown \"$1\" {} +; fi\n"

/* Takes the arguments. */
static int run_as_root(struct stage *stage, json_t *arguments, struct error *err) {
    json_auto_t *argv = arguments;
    return argv ? stage_run(stage, argv, NULL, "0", err) : error_no_memory(err);
}

/* What it can install depends on the ceiling, whose digest is an argument only to be part of the cache's key.
 */
int template_furnish(struct stage *stage, struct error *err) {
    json_t *ceiling = json_object_get(json_object_get(stage->build->task, "network"), "ceiling");
    json_t *argv = json_pack("[sssssss]", "/bin/sh", "-c", ADD_ACCOUNT FURNISH, "kiln", TEMPLATE_USER, "true",
                             digest_of_json(json_pack("[O?]", ceiling)).hex);
    if (run_as_root(stage, argv, err) == 0) return 0;
    error_format_context(err, "add the account \"" TEMPLATE_USER "\" to the image");
    return err->remedy[0] ? -1 : error_remedy(err, "use an image that has /bin/sh, mkdir, chmod and chown");
}

int template_add_account(struct stage *stage, const char *name, bool may_sudo, struct error *err) {
    if (name[strspn(name, NAME_LETTERS)] || strchr("-.", name[0]) || strlen(name) > MAX_ACCOUNT_BYTES) {
        error_format(err, EINVAL, "\"%.100s\" cannot name an account", name);
        return error_remedy(err, "use up to %d letters, digits and _.-", MAX_ACCOUNT_BYTES);
    }
    return run_as_root(
        stage, json_pack("[ssssss]", "/bin/sh", "-c", ADD_ACCOUNT, "kiln", name, may_sudo ? "true" : "false"),
        err);
}
