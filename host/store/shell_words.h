/* Writes words as a POSIX shell would have to be given them. */
#pragma once

/* Joins a list that ends with NULL, quoting each word that needs it. The caller frees the line, which is NULL
 * when out of memory. */
char *shell_words(const char *const *words);
