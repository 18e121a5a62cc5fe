#include "input.h"
#include "tidy.h"
#include "tidybuffio.h"

/* Parses HTML, repairs it and writes it out, with the default options. */
int main(int argc, char **argv) {
  size_t n;
  char *in = read_input(argc, argv, &n);
  TidyDoc doc = tidyCreate();
  TidyBuffer html;
  tidyBufInit(&html);
  tidyBufAttach(&html, (byte *)in, n);
  if (tidyParseBuffer(doc, &html) >= 0 && tidyCleanAndRepair(doc) >= 0) tidySaveStdout(doc);
  tidyRelease(doc);
  free(in);
  return 0;
}
