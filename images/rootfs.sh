# Recognises and unpacks a user's root file system, in a scratch folder that goes however the script ends.
# The script that sources this defines `die CAUSE [REMEDY]`.
# shellcheck shell=bash

export LC_ALL=C PATH=/usr/sbin:/usr/bin:/sbin:/bin
unset CDPATH TAR_OPTIONS
umask 022

# Offset, bytes in hexadecimal, and name. The first match counts: much else ends its first sector like an MBR.
readonly SIGNATURES=(
    '257 7573746172 tar'
    '0 1f8b gzip' '0 fd377a585a00 xz' '0 28b52ffd zstd' '0 425a68 bzip2' '0 04224d18 lz4'
    '0 514649fb qcow2' '0 4b444d56 vmdk' '0 7668647866696c65 vhdx' '0 636f6e6563746978 vhd' '64 7f10dabe vdi'
    '0 30373037 cpio' '0 504b0304 zip'
    '0 68737173 squashfs' '0 58465342 xfs' '1024 e2e1f5e0 erofs' '1080 53ef ext' '65600 5f42485266535f4d btrfs'
    '32769 4344303031 iso9660' '510 55aa partitioned'
)
readonly SIGNATURE_BYTES=65608

scratch='' child='' child_fd='' faker='' faker_fd=''

# need PROGRAM PACKAGE
need() {
    command -v "$1" >/dev/null || die "$1 is not installed" "install the package $2"
}

# Names what stdin starts with.
identify() {
    local bytes row offset magic name
    bytes=$(od --address-radix=n --format=x1 --output-duplicates --read-bytes=$SIGNATURE_BYTES | tr -d ' \n')
    for row in "${SIGNATURES[@]}"; do
        read -r offset magic name <<<"$row"
        if [[ ${bytes:2*offset:${#magic}} == "$magic" ]]; then echo "$name" && return; fi
    done
    echo unknown
}

# examine PATH sets `format` to folder, tar or a kind of raw disk, and `compressor` for a tarball that has one.
examine() {
    format=folder compressor=
    [[ -e $1 ]] || die "$1 does not exist"
    [[ -r $1 ]] || die "cannot read $1" "check its owner and mode"
    [[ -d $1 ]] && return
    [[ -f $1 ]] || die "$1 is neither a folder nor a file" "save it to a file first"
    format=$(identify <"$1")
    case $format in
    gzip | xz | zstd | bzip2 | lz4)
        compressor=$format format=tar
        need "$compressor" "${compressor/xz/xz-utils}"
        [[ $(identify < <("$compressor" -dc <"$1" 2>/dev/null)) == tar ]] ||
            die "$1 is compressed with $compressor, but is no tarball" "if it is a disk image, decompress it"
        ;;
    qcow2 | vmdk | vhdx | vhd | vdi)
        die "$1 is a $format image, not a raw one" "convert it with 'qemu-img convert -O raw'"
        ;;
    cpio | zip | iso9660) die "$1 is in the $format format" "unpack it, and give the folder" ;;
    unknown) die "$1 is not a root file system" "give a folder, a tarball or a raw disk image" ;;
    esac
}

clean_up() {
    trap '' HUP INT TERM PIPE
    if [[ -n $child ]]; then
        kill "$child" 2>/dev/null || :
        cat <&"$child_fd" >/dev/null # until all that it started has stopped writing
    fi
    stop_faking_root
    if [[ -n $scratch ]] && ! rm -rf --one-file-system -- "$scratch" 2>/dev/null; then
        chmod -R u+rwX -- "$scratch" # an image's folders may be read-only
        rm -rf --one-file-system -- "$scratch"
    fi
}

on_signal() {
    clean_up
    trap - "$1" EXIT
    kill "-$1" $$
}

# enter_scratch_beside PATH, so that a rename can put the result there whole.
enter_scratch_beside() {
    local signal parent=${1%/*}/
    trap clean_up EXIT
    for signal in HUP INT TERM PIPE; do
        # shellcheck disable=SC2064 # the signal's name is meant to be fixed now
        trap "on_signal $signal" "$signal"
    done
    scratch=$parent.kiln-$$-$SRANDOM
    mkdir -m 700 "$scratch" 2>/dev/null || die "cannot write to $parent" "check that it exists and is yours"
    cd "$scratch" || exit
}

# The status follows the output, since bash can lose that of a process substitution.
run_and_report() {
    trap 'kill $! 2>/dev/null || :' HUP INT TERM
    local status=0
    "$@" <&0 2>&1 >&3 3>&- &
    wait $! 2>/dev/null || status=$?
    printf '\0%d\n' $status
}

# attempt COMMAND... leaves what it wrote to stderr in `complaints`. It runs in the background, since bash
# holds back its traps during any other command.
attempt() {
    local status
    { exec {child_fd}< <(run_and_report "$@"); } 3>&1
    child=$!
    IFS= read -r -d '' -u "$child_fd" complaints || :
    read -r -u "$child_fd" status || status=1
    child=
    exec {child_fd}<&-
    return "$status"
}

# give_up WHAT REMEDY, after an attempt. Programs name the cause first, and its consequences afterwards.
give_up() {
    local remedy=$2
    [[ $complaints =~ No\ space\ left|quota\ exceeded ]] && remedy="free some disk space"
    die "cannot $1: $(sed -n '/./{p;q}' <<<"${complaints:-no reason was given}")" "$remedy"
}

# From here on, commands see the owners, devices and attributes that they set, though the files have none.
# fakeroot's daemon lasts as long as the `read`, which ends with this script even on SIGKILL.
start_faking_root() {
    need fakeroot fakeroot
    # shellcheck disable=SC2016 # the inner shell expands these
    coproc setsid fakeroot sh -c 'echo "$FAKEROOTKEY $LD_PRELOAD $LD_LIBRARY_PATH"; read -r _'
    faker=$! faker_fd=${COPROC[1]}
    read -r -u "${COPROC[0]}" FAKEROOTKEY LD_PRELOAD LD_LIBRARY_PATH ||
        die "fakeroot did not start" "unpack the tarball yourself, and give the folder"
    export FAKEROOTKEY LD_PRELOAD LD_LIBRARY_PATH FAKEROOTDONTTRYCHOWN=1
}

stop_faking_root() {
    [[ -n $faker ]] || return 0
    unset FAKEROOTKEY LD_PRELOAD LD_LIBRARY_PATH
    exec {faker_fd}>&-
    wait "$faker" || :
    faker=
}

# check_is_root FOLDER NAME refuses the two things that are often taken for a root file system.
check_is_root() {
    local top=("$1"/*)
    if [[ ! -e $1/etc && (-f $1/oci-layout || (-f $1/manifest.json && -f $1/repositories)) ]]; then
        die "$2 holds a container image's layers" "make a flat tarball with 'docker create' and 'docker export'"
    elif [[ ${#top[@]} == 1 && ${top[0]} != "$1/usr" && -d ${top[0]}/etc && -d ${top[0]}/usr ]]; then
        die "$2 has its root inside the folder ${top[0]##*/}" "give that folder, or a tarball of its contents"
    fi
}

# unpack TARBALL NAME fills the folder `root`. GNU tar makes files that have attributes in a way that fakeroot
# misreads. In the C locale bsdtar leaves every name's bytes alone, and complains of those that are not ASCII.
unpack() {
    need bsdtar libarchive-tools
    start_faking_root
    mkdir root
    if ! attempt bsdtar -xpf "$1" -C root -S --numeric-owner --xattrs --no-acls --no-fflags; then
        [[ -n $complaints ]] || give_up "unpack $2" "try again"
        complaints=$(grep -v -e "can't be converted from UTF-8" -e 'Error exit delayed' <<<"$complaints") || :
        [[ -z $complaints ]] || give_up "unpack $2" "check that it is whole"
    fi
    # A file that was created with no permissions really has none. fakeroot goes on reporting its former mode.
    LD_PRELOAD='' find root -type f ! -perm -400 -exec chmod u+r {} +
    check_is_root root "$2"
}
