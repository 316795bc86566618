# Reads and changes the ext2, ext3 or ext4 root in $volume, through debugfs.
# shellcheck shell=bash disable=SC2154 # the script that sources this sets format and source

readonly SECTOR_BYTES=512

# debugfs takes a doubled quote for a quote, and nothing else is special between quotes.
command_line() {
    local word
    printf %s "$1"
    for word in "${@:2}"; do printf ' "%s"' "${word//\"/\"\"}"; done
}

ask() {
    debugfs -R "$(command_line "$@")" "$volume" 2>/dev/null
}

# debugfs exits with 0 whatever happens, so any word after its banner is a failure.
try_change() {
    attempt debugfs -w -R "$(command_line "$@")" "$volume" >/dev/null || return
    complaints=${complaints#debugfs *$'\n'}
    [[ -z $complaints ]]
}

change() {
    try_change "$@" || give_up "change $source" "if its file system is full, enlarge it with resize2fs"
}

kind_of() {
    case $(ask stat "$1" | sed -n '1s/.*Type: \([a-z]*\).*/\1/ip') in
    '') ;;
    directory) echo folder ;;
    symlink) echo symlink ;;
    *) echo other ;;
    esac
}

# A short target is kept in the inode, where `cat` does not find it.
target_of() {
    local status marker=$'\nFast link dest: "'
    status=$(ask stat "$1")
    if [[ $status == *"$marker"* ]]; then
        status=${status#*"$marker"}
        echo "${status%\"}"
    else
        ask cat "$1"
    fi
}

make_folder() {
    change mkdir "$1"
    change set_inode_field "$1" mode $((8#40000 | 8#$2))
}

make_file() {
    cp --remove-destination "$3" contents
    change write contents "$1"
    change set_inode_field "$1" mode $((8#100000 | 8#$2))
}

make_symlink() {
    change symlink "$1" "$2"
}

# Neither `link` nor `unlink` counts links, and `link` alone does not enlarge a full folder.
move() {
    if ! try_change link "$1" "$2"; then
        change expand_dir "${2%/*}/"
        change link "$1" "$2"
    fi
    change unlink "$1"
}

remove() {
    change rm "$1"
}

# list_roots FILE prints a volume for each ext file system that can be a root, and its partition's number.
# As at boot, a partition counts if it has an /sbin.
list_roots() {
    local volume number start
    if [[ $format == ext ]]; then echo "$1"; fi
    [[ $format == partitioned ]] || return 0
    while read -r number start; do
        volume="$1?offset=$((start * SECTOR_BYTES))"
        if [[ -n $(kind_of /sbin) ]]; then echo "$volume $number"; fi
    done < <(partx --noheadings --output NR,START "$1" 2>/dev/null)
}

# Before the changes this replays the journal, which would overwrite them; afterwards it updates any quotas.
check_volume() {
    attempt e2fsck -f -p "$volume" >/dev/null || (($? == 1)) ||
        die "the file system in $source is damaged, or too new for this e2fsck" "check it with 'e2fsck -f'"
}

# Works on the file `result`.
bake_root_disk() {
    need debugfs e2fsprogs
    # shellcheck disable=SC2034 # bake names the partition
    read -r volume partition <<<"$(list_roots result)"
    [[ -n $volume ]] || die "no partition of $source holds a root with an /sbin in ext2, ext3 or ext4" \
        "mount its root, and bake that folder"
    check_volume
    install_supervisor
    check_volume
}
