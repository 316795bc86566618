# Gives recipes a way to get a kernel from Debian, built or as source.
# shellcheck shell=bash
# shellcheck source=images/debian.sh
source "$(dirname "${BASH_SOURCE[0]}")/../debian.sh"

# download_kernel METAPACKAGE leaves the package that it stands for in $SCRATCH/kernel.deb.
download_kernel() {
    install -m 755 "$IMAGES_SOURCE/kernel/download" "$SCRATCH/download"
    bootstrap /dev/null --variant=custom --skip=update \
        --setup-hook="$SCRATCH/download $1 \"\$1/tmp/kernel.deb\"" \
        --setup-hook="download /tmp/kernel.deb $SCRATCH/kernel.deb"
}

# pack_modules FOLDER prints the archive of what is in FOLDER/modules.
pack_modules() {
    (cd "$1" && find modules | sort | cpio --create --quiet --format=newc --owner=+0:+0)
}

need_kernel_tools() {
    local program remedy="run 'host/set-up kernel', or install the package"
    for program in gcc make bc bison flex; do
        command -v $program >/dev/null || fail "$program is not installed" "$remedy $program"
    done
    command -v xz >/dev/null || fail "xz is not installed" "$remedy xz-utils"
    gcc -E -include gelf.h - </dev/null &>/dev/null || fail "libelf's headers are missing" "$remedy libelf-dev"
}

# Leaves the source in $SCRATCH/linux.
fetch_linux() {
    need_kernel_tools
    download_kernel linux-source
    step "unpacking the source"
    mkdir "$SCRATCH/linux"
    dpkg-deb --fsys-tarfile "$SCRATCH/kernel.deb" |
        tar --extract --to-stdout --wildcards './usr/src/linux-source-*.tar.xz' | xz --decompress --threads=0 |
        tar --extract --no-same-owner --strip-components=1 --directory="$SCRATCH/linux"
    rm "$SCRATCH/kernel.deb"
}

# The kernel's build heeds dozens of variables, and would write the builder's name into /proc/version.
make_linux() {
    env --ignore-environment PATH="$PATH" TMPDIR="$SCRATCH" KBUILD_BUILD_USER=kiln KBUILD_BUILD_HOST=kiln \
        make --no-print-directory --directory="$SCRATCH/linux" --jobs="$(nproc)" "$@"
}

# check_options FILE REMEDY: Kconfig drops in silence an option that it does not know, or whose dependencies are
# not met.
check_options() {
    local lost
    if lost=$(grep -Ev '^(#|$)' "$1" | grep -vxFf "$SCRATCH/linux/.config"); then
        fail "these options did not take effect in Linux $(make_linux --silent kernelversion): ${lost//$'\n'/ }" "$2"
    fi
}
