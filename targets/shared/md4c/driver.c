#include "input.h"
#include "md4c-html.h"

static void write_html(const MD_CHAR *text, MD_SIZE size, void *stream) {
  fwrite(text, 1, size, stream);
}

/* Turns Markdown, with GitHub's extensions, into HTML. */
int main(int argc, char **argv) {
  size_t n;
  char *in = read_input(argc, argv, &n);
  md_html(in, n, write_html, stdout, MD_DIALECT_GITHUB, 0);
  free(in);
  return 0;
}
