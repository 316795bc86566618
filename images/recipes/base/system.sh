# Makes the base image's system, for its own recipe and for those that want more of Debian's packages in it.
# The script that sources this has sourced debian.sh.
# shellcheck shell=bash

readonly BASE_PACKAGES=(
    python3 python-is-python3 python3-pip python3-venv python3-dev
    nodejs npm
    gcc libc6-dev make
    git curl ca-certificates
    sudo procps less nano
    netbase tzdata    # the names of services and time zones, which Python looks up
    libnss-myhostname # resolves the host name, which differs in each sandbox
    iproute2          # E2B's wait_for_port runs ss
    udhcpc            # for a sandbox on a bridge
)

# base_system [OPTION...] prints a tarball. The options are mmdebstrap's.
base_system() {
    cp -R "$IMAGES_SOURCE"/recipes/base/{files,customize} "$SCRATCH"
    chmod -R u=rwX,go=rX "$SCRATCH/files"
    chmod 755 "$SCRATCH/customize"

    # The first hook merges /usr before any package is there, which saves converting it afterwards.
    # shellcheck disable=SC2016 # the hooks' shell expands these
    bootstrap - --variant=apt --format=tar --include="${BASE_PACKAGES[*]}" \
        --setup-hook='for d in bin sbin lib lib64; do mkdir -p "$1/usr/$d" && ln -s "usr/$d" "$1/$d"; done' \
        --setup-hook='install -m 644 "$SCRATCH/files/dpkg.cfg" "$1/etc/dpkg/dpkg.cfg.d/kiln"' \
        "$@" --customize-hook="$SCRATCH/customize"
}
