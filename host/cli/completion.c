/* `kiln completion`: prints a script for bash, made from the tables of the commands. */
#include "host/cli/command.h"
#include "host/cli/say.h"
#include <string.h>

/* Follows _kiln_describe, which sets what a command takes. bash hands over "--name=value" as three words. */
static const char completer[] =
    "_kiln_offer() {\n"
    "    local choice\n"
    "    for choice; do [[ $choice != \"$typed\"* ]] || COMPREPLY+=(\"$choice\"); done\n"
    "}\n"
    "\n"
    "_kiln_offer_listed() {\n"
    "    local ids\n"
    "    mapfile -t ids < <(timeout 2 \"${COMP_WORDS[0]/#\\~/$HOME}\" ls --quiet \"${@:2}\" 2>/dev/null)\n"
    "    _kiln_offer \"${ids[@]/%/$1}\"\n"
    "}\n"
    "\n"
    "_kiln() {\n"
    "    local typed=${COMP_WORDS[COMP_CWORD]} path=kiln operands=() option='' word ended=''\n"
    "    local commands flags valued usage command_at\n"
    "    COMPREPLY=()\n"
    "    _kiln_describe kiln\n"
    "    for word in \"${COMP_WORDS[@]:1:COMP_CWORD-1}\"; do\n"
    "        if [[ -n $option ]]; then\n"
    "            [[ $word == = ]] || option=''\n"
    "        elif [[ $word == = ]]; then\n"
    "            option=$word\n"
    "        elif [[ -z $ended && $word == -* ]]; then\n"
    "            [[ $word != -- ]] || ended=yes\n"
    "            [[ \" ${valued[*]} \" != *\" $word \"* ]] || option=$word\n"
    "        elif [[ \" ${commands[*]} \" == *\" $word \"* ]]; then\n"
    "            path+=\" $word\"\n"
    "            _kiln_describe \"$path\"\n"
    "        else\n"
    "            operands+=(\"$word\")\n"
    "            ((${#operands[@]} != command_at)) || ended=yes\n"
    "        fi\n"
    "    done\n"
    "\n"
    "    if [[ -n $option ]]; then\n"
    "        [[ $option != --snapshot ]] || _kiln_offer_listed '' --snapshots\n"
    "    elif [[ -z $ended && $typed == -* ]]; then\n"
    "        _kiln_offer \"${flags[@]}\" \"${valued[@]}\"\n"
    "    else\n"
    "        case ${#operands[@]}:$usage in\n"
    "        0:ID* | '0:[ID]' | *:ID...) _kiln_offer_listed '' ;;\n"
    "        '1:ID [JOB]') _kiln_offer_listed '' \"${operands[0]}\" ;;\n"
    "        '0:[COMMAND]') _kiln_describe kiln && _kiln_offer \"${commands[@]}\" ;;\n"
    "        *:SOURCE*)\n"
    "            [[ -z $typed ]] || _kiln_offer_listed :\n"
    "            ((${#COMPREPLY[@]} == 0)) || compopt -o nospace 2>/dev/null\n"
    "            ;;\n"
    "        *) _kiln_offer \"${commands[@]}\" ;;\n"
    "        esac\n"
    "    fi\n"
    "    return 0\n"
    "}\n"
    "\n"
    "complete -o default -F _kiln kiln\n";

static void print_options(const struct command *command, bool with_value, FILE *out) {
    for (const struct option_group *const *group = command_options(command); *group; group++) {
        for (const struct option_spec *spec = (*group)->specs; spec->name; spec++) {
            if ((spec->value_name != NULL) != with_value) continue;
            fprintf(out, " --%s", spec->name);
            if (spec->letter) fprintf(out, " -%c", spec->letter);
        }
    }
}

static void print_case(const struct command *command, FILE *out) {
    fprintf(out, "    '%s')\n        usage='%s' command_at=%d\n        commands=(", command->path,
            OR_DEFAULT(command->operands, ""), command->command_operand);
    for (const struct command *const *sub = command->subcommands; sub && *sub; sub++)
        fprintf(out, " %s", command_name(*sub));
    fputs(" )\n        flags=(", out);
    print_options(command, false, out);
    fputs(" )\n        valued=(", out);
    print_options(command, true, out);
    fputs(" )\n        ;;\n", out);
}

static int print_completion(struct settings *settings, char **operands) {
    (void)settings;
    if (operands[0] && strcmp(operands[0], "bash") != 0)
        return say_failure(&(struct error){EINVAL, "there is completion only for bash", ""});
    puts("# Completion for kiln in bash, as `kiln completion` prints it.\n");
    puts("_kiln_describe() {\n    case $1 in");
    command_visit(print_case, stdout);
    printf("    esac\n}\n\n%s", completer);
    return 0;
}

const struct command command_completion = {
    .path = "kiln completion",
    .operands = "[bash]",
    .summary = "Print the script that completes kiln's words in bash",
    .details = "An installation puts it where bash-completion looks. Otherwise:\n"
               "  source <(kiln completion)\n",
    .most_operands = 1,
    .run = print_completion,
};
