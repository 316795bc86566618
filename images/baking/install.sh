# Decides what baking changes in a root. It works through these, which folder.sh and disk.sh each define. No
# path that they are given leads through a symlink.
#
#   kind_of PATH               prints folder, symlink, other, or nothing
#   target_of PATH             prints a symlink's target
#   make_folder PATH MODE
#   make_file PATH MODE FROM   these three need PATH not to exist
#   make_symlink PATH TARGET
#   move FROM PATH
#   remove PATH
#
# shellcheck shell=bash disable=SC2154 # bake sets here, mode, secret, source and supervisor

readonly FORMER_INIT=init.before-kiln UNIT=kiln-init.service
readonly MAX_SYMLINKS=40

# resolve PATH sets `path` to where that leads for a process whose root is the image's. It need not exist.
resolve() {
    local rest=$1/ name kind symlinks=0
    path=
    while [[ -n $rest ]]; do
        name=${rest%%/*} rest=${rest#*/}
        case $name in
        '' | .) continue ;;
        ..) path=${path%/*} && continue ;;
        *[[:cntrl:]]*) die "$1 in $source leads to a name with a control character" "mend that symlink" ;;
        esac
        kind=$(kind_of "$path/$name")
        if [[ $kind == symlink ]]; then
            ((++symlinks <= MAX_SYMLINKS)) || die "$1 in $source is a loop of symlinks" "mend that symlink"
            rest=$(target_of "$path/$name")/$rest
            if [[ $rest == /* ]]; then path=; fi
        else
            path+=/$name
        fi
    done
}

# provide_folder PATH [MODE] sets `path` as resolve does.
provide_folder() {
    local made='' name names
    resolve "$1"
    IFS=/ read -ra names <<<"${path#/}"
    for name in "${names[@]}"; do
        made+=/$name
        case $(kind_of "$made") in
        folder) ;;
        '') if [[ $made == "$path" ]]; then make_folder "$made" "${2-755}"; else make_folder "$made" 755; fi ;;
        *) die "$made in $source is not a folder" "move it out of the way" ;;
        esac
    done
}

make_way() {
    case $(kind_of "$1") in
    '') ;;
    folder) die "$1 in $source is a folder" "move it out of the way" ;;
    *) remove "$1" ;;
    esac
}

# install_file FOLDER NAME MODE FROM
install_file() {
    provide_folder "$1"
    make_way "$path/$2"
    make_file "$path/$2" "$3" "$4"
}

is_file() {
    resolve "$1"
    [[ $(kind_of "$path") == other ]]
}

# Sets `systemd` to its path in the image, or to nothing.
find_systemd() {
    for systemd in /usr/lib/systemd/systemd /lib/systemd/systemd; do
        if is_file "$systemd"; then return; fi
    done
    systemd=
}

init_is_supervisor() {
    [[ $(kind_of "$sbin/init") == symlink && $(target_of "$sbin/init") == kiln-init ]]
}

install_as_init() {
    local folder
    for folder in /etc/systemd/system{/multi-user.target.wants,}; do
        resolve "$folder"
        make_way "$path/$UNIT"
    done
    if ! init_is_supervisor; then
        if [[ -n $(kind_of "$sbin/init") ]]; then
            make_way "$sbin/$FORMER_INIT"
            move "$sbin/init" "$sbin/$FORMER_INIT"
            notes+=("the former /sbin/init is now /sbin/$FORMER_INIT")
        fi
        make_symlink "$sbin/init" kiln-init
    fi
    if [[ -n $systemd ]]; then
        notes+=("this image has systemd, which will not run; to keep it as PID 1, bake with --service")
    fi
}

install_as_service() {
    if init_is_supervisor; then
        remove "$sbin/init"
        if [[ -n $(kind_of "$sbin/$FORMER_INIT") ]]; then move "$sbin/$FORMER_INIT" "$sbin/init"; fi
    fi
    if [[ -z $(kind_of "$sbin/init") ]]; then make_symlink "$sbin/init" "$systemd"; fi
    resolve /sbin/init
    if [[ $path != */systemd ]]; then
        notes+=("/sbin/init is not systemd; the service runs only if it starts that")
    fi

    install_file /etc/systemd/system $UNIT 644 "$here/baking/$UNIT"
    provide_folder /etc/systemd/system/multi-user.target.wants
    make_way "$path/$UNIT"
    make_symlink "$path/$UNIT" /etc/systemd/system/$UNIT
}

# Adds what the user should know to `notes`.
install_supervisor() {
    local folder sbin systemd
    find_systemd
    [[ $mode == init || -n $systemd ]] ||
        die "$source has no systemd to run a service" "bake it without --service"

    for folder in /dev /proc /sys /run; do provide_folder $folder; done
    provide_folder /tmp 1777
    install_file /sbin kiln-init 755 "$supervisor"
    sbin=$path
    "install_as_$mode"

    if [[ -n $secret ]]; then
        install_file /etc/kiln secret 600 "$secret"
    elif is_file /etc/kiln/secret; then
        notes+=("the secret that was baked in before stays")
    fi
}
