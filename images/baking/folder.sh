# Changes the root in the folder $root, in steps that can all be taken back.
# shellcheck shell=bash disable=SC2154 # bake sets root and source

# Pairs of a path and where its former self waits, if it had one.
undo_log=()
set_aside=()

change() {
    attempt "$@" || give_up "change $source" "bake it as its owner, or bake a tarball of it"
}

kind_of() {
    if [[ -L $root$1 ]]; then
        echo symlink
    elif [[ -d $root$1 ]]; then
        echo folder
    elif [[ -e $root$1 ]]; then
        echo other
    fi
}

target_of() {
    readlink "$root$1"
}

make_folder() {
    undo_log+=("$1" '')
    change mkdir --mode="$2" "$root$1"
}

make_file() {
    undo_log+=("$1" '')
    change install --no-target-directory --mode="$2" "$3" "$root$1"
}

make_symlink() {
    undo_log+=("$1" '')
    change ln --symbolic --no-target-directory "$2" "$root$1"
}

move() {
    undo_log+=("$1" "$2")
    change mv --no-target-directory "$root$1" "$root$2"
}

remove() {
    set_aside+=("$root$1.kiln-$$")
    move "$1" "$1.kiln-$$"
}

# The last step may be the one that failed, and so have nothing to take back.
undo_changes() {
    local i
    for ((i = ${#undo_log[@]} - 2; i >= 0; i -= 2)); do
        if [[ -n ${undo_log[i + 1]} ]]; then
            mv --no-target-directory "$root${undo_log[i + 1]}" "$root${undo_log[i]}" || :
        else
            rm --force --dir "$root${undo_log[i]}" || :
        fi
    done 2>/dev/null
}

# The changes are few and quick, so a signal is not allowed to cut them short.
bake_root_folder() {
    local traps
    traps=$(trap -p)
    trap '' HUP INT TERM PIPE
    trap 'undo_changes; clean_up' EXIT
    install_supervisor
    undo_log=()
    rm --force -- "${set_aside[@]}"
    trap - HUP INT TERM PIPE EXIT
    eval "$traps"
}
