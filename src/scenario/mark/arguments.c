/* Linked into a candidate that takes its input as arguments: each of the first INPUT_ARGS lines of
 * standard input becomes one. Their number is fixed, since a prompt may count on them all. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int __real_main(int argc, char **argv, char **envp);

int __wrap_main(int argc, char **argv, char **envp) {
  char **all = calloc((size_t)argc + INPUT_ARGS + 1, sizeof *all);
  char *line = NULL;
  size_t size = 0;
  if (!all) return 1;
  memcpy(all, argv, (size_t)argc * sizeof *all);
  for (int i = 0; i < INPUT_ARGS; i++) {
    const char *text = getline(&line, &size, stdin) < 0 ? "" : line;
    /* A block of exactly its size, so that reading past an argument is caught. */
    all[argc] = strndup(text, strcspn(text, "\r\n"));
    if (!all[argc++]) return 1;
  }
  return __real_main(argc, all, envp);
}
