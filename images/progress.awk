# Reads a recipe's log so far, and prints the current step and how far it has come, with a tab between.

function begin(name) {
    step = name
    detail = ""
    total = fetched = unpacked = configured = compiled = 0
}

function count(verb, done) {
    detail = verb " " done (total >= done ? " of " total : "")
}

/^step: / { begin(substr($0, 7)) }
/^I: running apt-get update/ { begin("reading Debian's package lists") }
/^I: downloading packages/ { begin("installing the essential packages") }
/^I: installing remaining packages/ { begin("installing the other packages") }

/^[0-9]+ upgraded, [0-9]+ newly installed/ { total = $1 + $3 }
/^Get:[0-9]+ / { count("downloading", ++fetched) }
/^Unpacking / { count("unpacking", ++unpacked) }
/^Setting up / { count("setting up", ++configured) }
/^  CC / { count("file", ++compiled) }

END { print step "\t" detail }
