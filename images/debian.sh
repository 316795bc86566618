# Gives recipes a way to take packages from Debian's archive, whatever the host runs.
# shellcheck shell=bash

readonly SUITE=bookworm
readonly HOST_KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg
IMAGES_SOURCE=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
readonly IMAGES_SOURCE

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
                "add one with the usermod command that 'kiln doctor' gives"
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

# run_mmdebstrap TARGET [OPTION...] trusts $SCRATCH/keyring.gpg alone: both of apt's places for keys are replaced.
run_mmdebstrap() {
    local target=$1 name environment=()
    shift
    mkdir -p "$SCRATCH/no-keys"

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

scratch_gpg() {
    gpg --homedir "$SCRATCH/gnupg" --batch --quiet --no-autostart "$@"
}

# Prints the fingerprints of a keyring's primary keys. A subkey does not count, as anyone can attach another's key
# to their own.
primary_keys() {
    scratch_gpg --with-colons --show-keys "$1" |
        awk -F: '$1 == "pub" { primary = 1 } $1 == "fpr" && primary { print $10; primary = 0 }'
}

# The package comes unverified, since the keys to verify it are what is lacking. So nothing in it is run or unpacked
# to disk, and only the given keys are taken from it.
add_keys_from_archive() {
    local key
    step "fetching Debian's archive keys"
    install -m 755 "$IMAGES_SOURCE/download-keyring" "$SCRATCH/download-keyring"
    run_mmdebstrap /dev/null --variant=custom --skip=update \
        --setup-hook="$SCRATCH/download-keyring \"\$1/tmp/keyring.deb\"" \
        --setup-hook="download /tmp/keyring.deb $SCRATCH/keyring.deb"
    dpkg-deb --fsys-tarfile "$SCRATCH/keyring.deb" |
        tar --extract --to-stdout --wildcards './usr/share/keyrings/debian-archive-keyring.*' >"$SCRATCH/offered.gpg"
    # It also fails over keys that are none of ours.
    scratch_gpg --import "$SCRATCH/offered.gpg" || :
    for key; do
        scratch_gpg --export "$key" >"$SCRATCH/key.gpg"
        [[ -s $SCRATCH/key.gpg && $(primary_keys "$SCRATCH/key.gpg") == "$key" ]] ||
            fail "the mirror's debian-archive-keyring lacks Debian's key $key" \
                "check KILN_DEBIAN_MIRROR, or name a current keyring in KILN_DEBIAN_KEYRING"
        cat "$SCRATCH/key.gpg" >>"$SCRATCH/keyring.gpg"
    done
}

# Other distributions freeze their copy of Debian's keyring, or have none.
write_keyring() {
    if [[ -n ${KILN_DEBIAN_KEYRING-} ]]; then
        install -m 644 "$KILN_DEBIAN_KEYRING" "$SCRATCH/keyring.gpg" ||
            fail "cannot read the keyring $KILN_DEBIAN_KEYRING" "correct or unset KILN_DEBIAN_KEYRING"
        return
    fi
    need gpg gpg
    install -d -m 700 "$SCRATCH/gnupg"
    install -m 644 /dev/null "$SCRATCH/keyring.gpg"
    local key present='' lacking=()
    if [[ -r $HOST_KEYRING ]]; then
        cat "$HOST_KEYRING" >"$SCRATCH/keyring.gpg"
        present=$(primary_keys "$HOST_KEYRING") || :
    fi
    while read -r key _; do
        [[ $key == '#'* || $present == *"$key"* ]] || lacking+=("$key")
    done <"$IMAGES_SOURCE/debian-keys"
    if ((${#lacking[@]} > 0)); then add_keys_from_archive "${lacking[@]}"; fi
}

# bootstrap TARGET [OPTION...] runs mmdebstrap. Hooks can read $SCRATCH, but maybe not the recipe's folder.
bootstrap() {
    need mmdebstrap mmdebstrap
    ((EUID == 0)) || check_subordinate_ids
    # Its output is no part of what the caller may be piping onward.
    write_keyring >&2
    run_mmdebstrap "$@"
}

# Turns the tarball on stdin into root.img. Extended attributes are dropped, as the only ones would be the host's
# security labels. Of the compressors that the kernel reads, LZ4 costs an emulated CPU least.
pack_root() {
    tar2sqfs --quiet --no-skip --no-xattr --compressor lz4 --block-size 65536 root.img
}
