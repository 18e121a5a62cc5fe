#include "input.h"

#include "plist/plist.h"

/* Parses a binary property list and frees it. */
int main(int argc, char **argv) {
  size_t n;
  char *in = read_input(argc, argv, &n);
  plist_t root = NULL;
  plist_from_bin(in, (uint32_t)n, &root);
  plist_free(root);
  free(in);
  return 0;
}
