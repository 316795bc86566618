# Runs bash cells one after another in this shell, so that variables, functions and the folder last.
# shellcheck shell=bash
unset KILN_SOURCE_bash
exec 250<&0 251>&1 252>&2 </dev/null
__kiln_count=0 __kiln_workdir=$PWD __kiln_sandbox='' __kiln_stop='' __kiln_status=0
declare -A __kiln_kept=()
declare -a __kiln_env=() __kiln_undo=()

# __kiln_send FD FIELD...: a message of one packet.
__kiln_send() {
    local fd=$1 format='\377\376kiln\3763' _
    shift
    for _; do format+='%s\0'; done
    # shellcheck disable=SC2059 # it holds only what was put there above
    builtin printf "$format\\377" "$@" >&"$fd"
}

# Leaves the cell, however deep in functions it is: before each further command, its function or file returns.
__kiln_leave() {
    ((${#BASH_SOURCE[@]} > 1)) || return 0
    __kiln_stop=$1 __kiln_status=$2
    set +e -T
    trap '((${#BASH_SOURCE[@]} == 0)) || [[ ${FUNCNAME[0]-} == __kiln_* ]] || return 0' DEBUG
}

# In a script these two would end the shell, and the context with it.
exit() {
    local status=${1-$?}
    ((BASHPID == $$)) || builtin exit "$status"
    __kiln_leave exit "$status"
}

__kiln_on_error() {
    local status=$?
    if [[ $- == *e* ]] && ((BASHPID == $$)); then __kiln_leave exit "$status"; fi
}

__kiln_begin() {
    local setting name
    __kiln_count=$((__kiln_count + 1)) __kiln_stop='' __kiln_undo=()
    for setting in "${__kiln_env[@]}"; do
        name=${setting%%=*}
        [[ $name =~ ^[A-Za-z_][A-Za-z0-9_]*$ ]] || continue
        __kiln_undo=("$name${!name+=${!name}}" "${__kiln_undo[@]}")
        export "${setting?}"
    done
    trap '__kiln_leave interrupt 130' INT
    trap __kiln_on_error ERR
    set -E
}

__kiln_end() {
    local setting
    [[ $__kiln_stop ]] || __kiln_status=$__kiln_ended
    for setting in "${__kiln_undo[@]}"; do
        if [[ $setting == *=* ]]; then export "${setting?}"; else unset "$setting"; fi
    done
    if [[ $__kiln_stop == interrupt ]]; then
        __kiln_answer name=Interrupted "value=the cell was interrupted"
    elif ((__kiln_status)); then
        __kiln_answer name=ExitStatus "value=$__kiln_status" \
            "traceback=the cell ended with the status $__kiln_status"
    else
        __kiln_answer
    fi
}

__kiln_answer() {
    __kiln_send 252 "answers=$__kiln_id"
    __kiln_send 251 "answers=$__kiln_id" "count=$__kiln_count" "$@"
}

# Reads requests until one is a cell.
__kiln_read() {
    local field value name is_greeting='' status
    __kiln_env=()
    while :; do
        IFS= builtin read -r -d '' -u 250 field
        status=$?
        ((status == 0)) || { ((status > 128)) && continue; } || builtin exit 0
        value=${field#*=} name=${value%%=*}
        case $field in
        hello=*)
            [[ ${__kiln_sandbox:-$value} == "$value" ]] || RANDOM=${SRANDOM-$EPOCHSECONDS}
            __kiln_sandbox=$value is_greeting=1 __kiln_env=()
            ;;
        keep=*)
            [[ $name =~ ^[A-Za-z_][A-Za-z0-9_]*$ && ${__kiln_kept[$name]-} != "$value" ]] || continue
            __kiln_kept[$name]=$value
            export "${value?}"
            ;;
        env=*) __kiln_env+=("$value") ;;
        code=*) __kiln_code=${value#$'\xef\xbb\xbf'} ;;
        id=*)
            __kiln_id=$value
            [[ $is_greeting ]] || return 0
            __kiln_answer "workdir=${__kiln_workdir:0:900}"
            is_greeting=''
            ;;
        esac
    done
}

trap : INT
shopt -s expand_aliases
# A cell ends in the condition of the inner loop, which a stray `break` or `continue` leads to as well. Options
# that would end the shell, or trace this file, last for one cell.
while :; do
    while
        { __kiln_ended=$? && set +euxvT +o pipefail && trap - DEBUG ERR && trap : INT; } 2>/dev/null
        ((__kiln_count == 0)) || __kiln_end
        __kiln_read
    do
        __kiln_begin
        # shellcheck disable=SC1091
        source /dev/fd/253 253<<<"${__kiln_code//$'\r\n'/$'\n'}" >&251 2>&252 250<&- 251>&- 252>&-
    done
done
