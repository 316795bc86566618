#include "host/broker/cells/languages.h"

#include <kiln.h>
#include <strings.h>

/* Declares `name` as the text "KILN_SOURCE_name=", followed by the file. */
#define SOURCE(name, path)                                          \
    __asm__(".pushsection .rodata\n"                                \
            "source_" #name ": .ascii \"KILN_SOURCE_" #name "=\"\n" \
            ".incbin \"guest/interpreters/" path "\"\n"             \
            ".byte 0\n"                                             \
            ".popsection");                                         \
    extern const char source_##name[] __attribute__((visibility("hidden")))

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

SOURCE(python, "python.py");
SOURCE(backend, "kiln_cells/backend.py");
SOURCE(charts, "kiln_cells/charts.py");
SOURCE(evaluation, "kiln_cells/evaluation.py");
SOURCE(formats, "kiln_cells/formats.py");
SOURCE(libraries, "kiln_cells/libraries.py");
SOURCE(magics, "kiln_cells/magics.py");
SOURCE(precheck, "kiln_cells/precheck.py");
SOURCE(runner, "kiln_cells/runner.py");
SOURCE(wire, "kiln_cells/wire.py");

SOURCE(node, "node.js");
SOURCE(node_runner, "node/runner.js");
SOURCE(node_translate, "node/translate.js");
SOURCE(node_wire, "node/wire.js");

SOURCE(bash, "bash.sh");

/* Node cannot move its own descriptors, and has a JavaScript parser only among its internals. */
#define NODE(language)                                                                        \
    "node",                                                                                   \
        LIST("/bin/sh", "-c",                                                                 \
             "exec node --expose-internals -e 'eval(process.env.KILN_SOURCE_node)' " language \
             " 3<&0 4>&1 5>&2 </dev/null"),                                                   \
        LIST(source_node, source_node_runner, source_node_translate, source_node_wire)

const struct language languages[LANGUAGE_COUNT] = {
    {"python", "py", "python3",
     LIST("python3", "-c",
          "import os, sys; sys.path[:] = filter(None, sys.path); "
          "exec(os.environ.pop('KILN_SOURCE_python'))"),
     LIST(source_python, source_backend, source_charts, source_evaluation, source_formats, source_libraries,
          source_magics, source_precheck, source_runner, source_wire)},
    {"javascript", "js", NODE("javascript")},
    {"typescript", "ts", NODE("typescript")},
    {"bash", "sh", "bash", LIST("bash", "-c", "eval \"$KILN_SOURCE_bash\""), LIST(source_bash)},
};

const struct language *language_find(const char *name, struct error *err) {
    for (const struct language *language = languages; language < languages + LANGUAGE_COUNT; language++)
        if (!name || strcasecmp(name, language->name) == 0 || strcasecmp(name, language->short_name) == 0)
            return language;
    error_format(err, EINVAL, "there are no cells in the language \"%.40s\"", name);
    error_format_remedy(err, "use python, javascript, typescript or bash");
    return NULL;
}

const char *kiln_language_name(const char *language) {
    const struct language *found = language_find(language, &(struct error){0});
    return found ? found->name : NULL;
}
