# Gives recipes a way to take packages from Debian's archive, whatever the host runs.
# shellcheck shell=bash

readonly SUITE=bookworm
readonly KEYRING=${KILN_DEBIAN_KEYRING:-/usr/share/keyrings/debian-archive-keyring.gpg}

step() {
    echo "step: $1"
}

# fail CAUSE [REMEDY]
fail() {
    echo "E: $1" >&2
    if (($# > 1)); then echo "remedy: $2" >&2; fi
    exit 1
}

# need PROGRAM PACKAGE
need() {
    command -v "$1" >/dev/null || fail "$1 is not installed" "run 'make set-up', or install the package $2"
}

check_subordinate_ids() {
    local user file
    user=$(id --user --name)
    need newuidmap uidmap
    for file in /etc/subuid /etc/subgid; do
        awk -F: -v user="$user" '$1 == user && $3 >= 65536 { found = 1 } END { exit !found }' "$file" ||
            fail "$file has no range of 65536 ids for $user, which a build without root needs" \
                "run 'make set-up', or add one with 'usermod --add-subuids' and '--add-subgids'"
    done
}

# apt is pointed at a list outside the new system, so that the image keeps mmdebstrap's default sources and
# learns nothing of a private mirror.
write_mirror_settings() {
    local mirror=${KILN_DEBIAN_MIRROR%/}
    cat >"$SCRATCH/sources.list" <<END
deb $mirror $SUITE main
deb $mirror $SUITE-updates main
deb ${KILN_DEBIAN_SECURITY_MIRROR:-$mirror-security} $SUITE-security main
END
    echo "Dir::Etc::SourceList \"$SCRATCH/sources.list\";" >>"$SCRATCH/apt.conf"
}

# bootstrap TARGET [OPTION...] runs mmdebstrap. Hooks can read $SCRATCH, but maybe not the recipe's folder.
bootstrap() {
    local target=$1 name environment=()
    shift
    need mmdebstrap mmdebstrap
    ((EUID == 0)) || check_subordinate_ids

    # Both of apt's places for keys are replaced, so that no key that only the host trusts counts.
    [[ -r $KEYRING ]] || fail "cannot read the keyring $KEYRING" \
        "install the package debian-archive-keyring, or name a keyring in KILN_DEBIAN_KEYRING"
    install -m 644 "$KEYRING" "$SCRATCH/keyring.gpg"
    mkdir "$SCRATCH/no-keys"

    # By default apt shrugs off a list that it cannot fetch, even that of the security updates.
    echo 'APT::Update::Error-Mode "any"; Acquire::Retries "3";' >"$SCRATCH/apt.conf"
    if [[ -n ${KILN_DEBIAN_MIRROR-} ]]; then write_mirror_settings; fi

    # Packages' scripts see none of the host's environment but what apt needs to get out.
    for name in http_proxy https_proxy no_proxy; do
        if [[ -v $name ]]; then environment+=("$name=${!name}"); fi
    done
    # shellcheck disable=SC2016 # the hook's shell expands these
    env --ignore-environment --chdir="$SCRATCH" "${environment[@]}" \
        PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR="$SCRATCH" SCRATCH="$SCRATCH" \
        "$(command -v mmdebstrap)" --verbose --mode=unshare --architectures=amd64 \
        --keyring="$SCRATCH/keyring.gpg" --keyring="$SCRATCH/no-keys" --skip=check/signed-by \
        --setup-hook='cat "$SCRATCH/apt.conf" >>"$MMDEBSTRAP_APT_CONFIG"' "$@" "$SUITE" "$target"
}
