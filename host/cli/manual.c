#include "host/cli/manual.h"

#include "host/cli/command.h"
#include "protocol/base/text.h"
#include <string.h>

struct term {
    const char *name, *meaning;
};

static const char description[] =
    "kiln runs code that nobody trusts in a microVM of its own. `kiln run` and `kiln shell`\n"
    "make one for a single command. `kiln serve` keeps sandboxes that last, for the E2B SDKs\n"
    "and for the commands that take an ID.\n"
    "\n"
    "Options are written as `--name value` or `--name=value`, and end at `--`.\n";

static const struct term statuses[] = {
    {"124", "A timeout or a lifetime ran out."},
    {"125", "kiln itself failed, or refused."},
    {"126, 127", "The command could not be run, or was not found."},
    {"128+N", "Signal N ended the command, or kiln."},
    {"any other", "The command's own."},
    {0},
};

static const struct term variables[] = {
    {"KILN_HOME", "kiln's state. Default: kiln in the XDG data folder."},
    {"KILN_IMAGES", "Images and the guest kernel. Default: images in KILN_HOME."},
    {"KILN_URL, KILN_API_KEY, KILN_CERTIFICATE",
     "A server, its key, and a PEM file to trust. Default: the server that runs in KILN_HOME."},
    {0},
};

/* As text, whatever it starts with. Words in backquotes become bold. */
static void print_text(const char *text, size_t len, bool *is_bold, FILE *out) {
    static const char *const escapes[] = {
        ['\\'] = "\\e", ['-'] = "\\-", ['\''] = "\\(aq", ['"'] = "\\(dq", ['~'] = "\\(ti", ['^'] = "\\(ha"};
    if (text[0] == '.') fputs("\\&", out);
    for (size_t i = 0; i < len; i++) {
        unsigned char letter = (unsigned char)text[i];
        if (letter == '`') {
            *is_bold = !*is_bold;
            fputs(*is_bold ? "\\fB" : "\\fR", out);
        } else if (letter < COUNT_OF(escapes) && escapes[letter]) {
            fputs(escapes[letter], out);
        } else {
            fputc(letter, out);
        }
    }
}

static void print_between(const char *before, const char *text, const char *after, FILE *out) {
    fputs(before, out);
    print_text(text, strlen(text), &(bool){false}, out);
    fputs(after, out);
}

/* Indented lines are examples, and stay as they are. */
static void print_paragraphs(const char *text, FILE *out) {
    fputs(".PP\n", out);
    bool is_bold = false, is_example = false;
    for (size_t len; *text; text += len + (text[len] == '\n')) {
        len = strcspn(text, "\n");
        if (is_example != text_starts_with(text, "  ")) fputs(is_example ? ".EE\n" : ".EX\n", out);
        is_example = text_starts_with(text, "  ");
        print_text(text, len, &is_bold, out);
        fputs(len ? "\n" : ".PP\n", out);
    }
    if (is_example) fputs(".EE\n", out);
}

static void print_option(const struct option_spec *spec, FILE *out) {
    fputs(".TP\n", out);
    if (spec->letter) fprintf(out, "\\fB\\-%c\\fR, ", spec->letter);
    print_between("\\fB\\-\\-", spec->name, "\\fR", out);
    if (spec->value_name) print_between(" \\fI", spec->value_name, "\\fR", out);
    print_between("\n", spec->help, "\n", out);
}

static void print_command(const struct command *command, FILE *out) {
    print_between(".SS ", command->path, "", out);
    if (command->operands) print_between(" ", command->operands, "", out);
    print_between("\n", command->summary, ".\n", out);
    if (command->details) print_paragraphs(command->details, out);
    for (const struct option_group *const *group = command_options(command); *group; group++)
        for (const struct option_spec *spec = (*group)->specs; *group != &settings_help && spec->name; spec++)
            print_option(spec, out);
}

static void print_terms(const char *heading, const struct term *terms, FILE *out) {
    fprintf(out, ".SH %s\n", heading);
    for (; terms->name; terms++) {
        print_between(".TP\n\\fB", terms->name, "\\fR\n", out);
        print_between("", terms->meaning, "\n", out);
    }
}

void manual_print(FILE *out) {
    fprintf(out, ".TH KILN 1 \"\" \"kiln %s\"\n.nr HY 0\n.nh\n.ad l\n", kiln_version());
    print_between(".SH NAME\nkiln \\- ", command_kiln.summary, "\n", out);
    fputs(".SH SYNOPSIS\n\\fBkiln\\fR \\fICOMMAND\\fR [options] ...\n.SH DESCRIPTION\n", out);
    print_paragraphs(description, out);
    fputs(".SH COMMANDS\n", out);
    command_visit(print_command, out);
    print_terms("EXIT STATUS", statuses, out);
    print_terms("ENVIRONMENT", variables, out);
    fputs(".SH SEE ALSO\nThe manual in share/doc/kiln, starting with README.md and cli.md.\n", out);
}
